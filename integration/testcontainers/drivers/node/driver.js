// Starts containers with Node's Kafka module. The package comment in ../../doc.go describes the requests.
const fs = require("node:fs");
const readline = require("node:readline");
const { KafkaContainer } = require("@testcontainers/kafka");
const { Kafka, logLevel } = require("kafkajs");
const { Network, Wait } = require("testcontainers");

const topic = "greetings";
const securePort = 9096;
const user = { name: "app", password: "an app=secret" };

/**
 * @param {import("kafkajs").KafkaConfig} settings
 * @returns {Promise<number>} when the record was acknowledged
 */
async function produceAndConsume(settings) {
  const client = new Kafka({ ...settings, logLevel: logLevel.NOTHING });
  const producer = client.producer();
  await producer.connect();
  await producer.send({ topic, messages: [{ value: "hello" }] });
  const acknowledged = performance.now();
  await producer.disconnect();

  const consumer = client.consumer({ groupId: "readers", maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  const { partition, message } = await new Promise((resolve, reject) => {
    consumer.run({ eachMessage: async (payload) => resolve(payload) }).catch(reject);
  });
  if (message.value.toString() !== "hello") {
    throw new Error(`read ${message.value}`);
  }
  await consumer.commitOffsets([{ topic, partition, offset: "1" }]);
  await consumer.disconnect();
  return acknowledged;
}

/**
 * @param {string[]} request
 * @param {{stop(): Promise<unknown>}[]} running gets what has to be stopped
 * @returns {Promise<string>} the answer
 */
async function start(request, running) {
  const kafka = new KafkaContainer(request[0]);
  // Without a strategy the module does not wait for the broker, and so cannot notice that it fails.
  if (request.includes("health") || request.includes("fails")) {
    kafka.withWaitStrategy(Wait.forHealthCheck());
  }
  if (request.includes("ports")) {
    kafka.withWaitStrategy(Wait.forListeningPorts());
  }
  if (request.includes("zookeeper")) {
    kafka.withZooKeeper("zookeeper", 2181);
  }
  if (request.includes("network")) {
    const network = await new Network().start();
    running.push(network);
    kafka.withNetwork(network).withNetworkAliases("kafka");
  }
  const sasl = request.includes("sasl");
  if (sasl) {
    kafka.withSaslSslListener({
      port: securePort,
      sasl: { mechanism: "SCRAM-SHA-512", user },
      keystore: { content: fs.readFileSync("keystore.pfx"), passphrase: "store-secret" },
    });
  }
  kafka.withEnvironment(Object.fromEntries(request.filter((word) => word.includes("=")).map((word) => word.split(/=(.*)/, 2))));

  // The module removes a container that fails, and its log with it.
  let log = Promise.resolve([]);
  if (request.includes("fails")) {
    kafka.withLogConsumer((stream) => (log = stream.toArray()));
  }

  const begin = performance.now();
  let container;
  try {
    container = await kafka.start();
  } catch (error) {
    return `failed ${error} ${(await log).join("")}`.replaceAll("\n", " ");
  }
  const started = performance.now();
  running.push(container);

  const settings = { brokers: [`${container.getHost()}:${container.getMappedPort(sasl ? securePort : 9093)}`] };
  if (sasl) {
    settings.ssl = { ca: [fs.readFileSync("certificate.pem")] };
    settings.sasl = { mechanism: "scram-sha-512", username: user.name, password: user.password };
  }
  const acknowledged = request.includes("empty") ? started : await produceAndConsume(settings);
  return `started ${container.getId()} ${started - begin} ${acknowledged - begin}`;
}

async function main() {
  const lines = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
  for (let line = await lines.next(); !line.done; line = await lines.next()) {
    const running = [];
    try {
      console.log(await start(line.value.split("\t"), running));
      await lines.next();
    } finally {
      for (const item of running.reverse()) {
        await item.stop();
      }
    }
    console.log("stopped");
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
