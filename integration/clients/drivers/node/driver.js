// The driver for kafkajs. doc.go describes the command line.
const fs = require('node:fs')
const readline = require('node:readline')
const { Kafka, CompressionTypes, Partitioners, logLevel } = require('kafkajs')

const [verb, bootstrap, ...args] = process.argv.slice(2)
const [mechanism, username, password, caFile] = process.env.LOGIN?.split(' ') ?? []
const kafka = new Kafka({
  ...(mechanism && { sasl: { mechanism, username, password }, ssl: { ca: fs.readFileSync(caFile) } }),
  brokers: bootstrap.split(','),
  retry: { retries: 12, maxRetryTime: 2000 }, // the default five run out before Kafka notices a dead broker
  logLevel: logLevel.WARN,
  logCreator: () => ({ log }) => console.error(JSON.stringify(log)),
})

async function produce(topic, codec) {
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec]
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner })
  await producer.connect()
  // One send at a time keeps the order; what arrives meanwhile forms the next batch.
  const waiting = []
  let sending = Promise.resolve()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [key, value] = line.split('\t')
    waiting.push({ key, value, headers: { origin: 'test' } })
    sending = sending.then(() => waiting.length && producer.send({ topic, compression, messages: waiting.splice(0) }))
  }
  await sending
  await producer.disconnect()
}

async function consume(topics, groupId) {
  const consumer = kafka.consumer({ groupId })
  process.on('SIGTERM', () => consumer.disconnect().then(() => process.exit(0)))
  await consumer.connect()
  await consumer.subscribe({ topics: topics.split(','), fromBeginning: true })
  await consumer.run({
    eachMessage: async ({ topic, partition, message }) => {
      const headers = Object.entries(message.headers).map(([name, data]) => `${name}=${data}`)
      console.log([topic, partition, message.offset, message.key, message.value, headers.join(',')].join('\t'))
    },
  })
}

const verbs = { produce, consume }
verbs[verb](...args)
