// Drives the serializers of @confluentinc/schemaregistry. serializers_test.go describes the lines that it reads and prints.
// The package's index would also load the SDKs of three clouds, so the modules are required one by one.
const fs = require('node:fs')
const readline = require('node:readline')
const { createFileRegistry, createMutableRegistry, fromJsonString, toJson } = require('@bufbuild/protobuf')
const { FileDescriptorSetSchema } = require('@bufbuild/protobuf/wkt')
const part = (name) => require(`@confluentinc/schemaregistry/dist/${name}`)
const { SchemaRegistryClient } = part('schemaregistry-client')
const { SerdeType, HeaderSchemaIdSerializer } = part('serde/serde')
const { AvroSerializer, AvroDeserializer } = part('serde/avro')
const { JsonSerializer, JsonDeserializer } = part('serde/json')
const { ProtobufSerializer, ProtobufDeserializer } = part('serde/protobuf')

const HEADER = '__value_schema_id'
const [url, schemas] = process.argv.slice(2)
const schemaFile = (name) => fs.readFileSync(`${schemas}/${name}`, 'utf8')
const Order = createFileRegistry(fromJsonString(FileDescriptorSetSchema, schemaFile('descriptors.json'))).getMessage('shop.Order')

async function write(client, kind, topic, registers, text) {
  const conf = registers ? {} : { schemaIdSerializer: HeaderSchemaIdSerializer }
  const headers = {}
  let value
  if (kind === 'protobuf') {
    const registry = createMutableRegistry(Order)
    const serializer = new ProtobufSerializer(client, SerdeType.VALUE, { ...conf, registry, autoRegisterSchemas: registers })
    value = await serializer.serialize(topic, fromJsonString(Order, text), headers)
  } else {
    // These two would guess a schema from the message, so an application gives its own to the client.
    const info = { schemaType: kind.toUpperCase(), schema: schemaFile(kind === 'avro' ? 'order.avsc' : 'order.json') }
    await (registers ? client.register(`${topic}-value`, info, false) : client.getId(`${topic}-value`, info, false))
    const Serializer = kind === 'avro' ? AvroSerializer : JsonSerializer
    value = await new Serializer(client, SerdeType.VALUE, { ...conf, useLatestVersion: true }).serialize(topic, JSON.parse(text), headers)
  }
  return `${value.toString('hex')}:${headers[HEADER]?.toString('hex') ?? ''}`
}

async function read(client, kind, topic, text) {
  const [value, header] = text.split(':').map((hex) => Buffer.from(hex, 'hex'))
  const Deserializer = { avro: AvroDeserializer, json: JsonDeserializer, protobuf: ProtobufDeserializer }[kind]
  const message = await new Deserializer(client, SerdeType.VALUE, {}).deserialize(topic, value, header.length ? { [HEADER]: header } : {})
  return JSON.stringify(kind === 'protobuf' ? toJson(Order, message) : message)
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [verb, kind, topic, text] = line.split(' ')
    // A new client has nothing cached, so each line reaches the registry.
    const client = new SchemaRegistryClient({ baseURLs: [url] })
    console.log(await (verb === 'read' ? read(client, kind, topic, text) : write(client, kind, topic, verb === 'register', text)))
  }
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
