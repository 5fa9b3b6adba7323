// This command drives the serializers of confluent-kafka-go. serializers_test.go describes the lines that it reads and prints.
//
// It is a module of its own because of what that library requires. Its later versions link a cloud's SDK.
package main

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/avrov2"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/jsonschema"
	"github.com/confluentinc/confluent-kafka-go/v2/schemaregistry/serde/protobuf"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

const header = "__value_schema_id"

type order struct {
	Item  string `json:"item" avro:"item"`
	Price struct {
		Cents int `json:"cents" avro:"cents"`
	} `json:"price" avro:"price"`
	Labels map[string]string `json:"labels" avro:"labels"`
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func schemaFile(name string) []byte { return must(os.ReadFile(filepath.Join(os.Args[2], name))) }

func newProtobufOrder() *dynamicpb.Message {
	var set descriptorpb.FileDescriptorSet
	check(protojson.Unmarshal(schemaFile("descriptors.json"), &set))
	return dynamicpb.NewMessage(must(must(protodesc.NewFiles(&set)).FindFileByPath("shop/order.proto")).Messages().ByName("Order"))
}

func write(client schemaregistry.Client, kind, topic string, registers bool, text string) string {
	var (
		serializer serde.Serializer
		base       *serde.BaseSerializer
		message    any
	)
	if kind == "protobuf" {
		conf := protobuf.NewSerializerConfig()
		conf.AutoRegisterSchemas = registers
		s, m := must(protobuf.NewSerializer(client, serde.ValueSerde, conf)), newProtobufOrder()
		check(protojson.Unmarshal([]byte(text), m))
		serializer, base, message = s, &s.BaseSerializer, m
	} else {
		serializer, base = newLatestSerializer(client, kind, topic, registers)
		message = new(order)
		check(json.Unmarshal([]byte(text), message))
	}
	if !registers {
		base.SchemaIDSerializer = serde.HeaderSchemaIDSerializer
	}

	headers, value, err := serializer.SerializeWithHeaders(topic, message)
	check(err)
	return fmt.Sprintf("%x:%x", value, append(headers, kafka.Header{})[0].Value)
}

// newLatestSerializer gives the schema to the client first, since these serializers would derive their own from a Go type.
func newLatestSerializer(client schemaregistry.Client, kind, topic string, registers bool) (serde.Serializer, *serde.BaseSerializer) {
	file := map[string]string{"avro": "order.avsc", "json": "order.json"}[kind]
	info := schemaregistry.SchemaInfo{SchemaType: strings.ToUpper(kind), Schema: string(schemaFile(file))}
	if registers {
		must(client.Register(topic+"-value", info, false))
	} else {
		must(client.GetID(topic+"-value", info, false))
	}

	if kind == "avro" {
		conf := avrov2.NewSerializerConfig()
		conf.AutoRegisterSchemas, conf.UseLatestVersion = false, true
		s := must(avrov2.NewSerializer(client, serde.ValueSerde, conf))
		return s, &s.BaseSerializer
	}
	conf := jsonschema.NewSerializerConfig()
	conf.AutoRegisterSchemas, conf.UseLatestVersion = false, true
	s := must(jsonschema.NewSerializer(client, serde.ValueSerde, conf))
	return s, &s.BaseSerializer
}

func read(client schemaregistry.Client, kind, topic, text string) string {
	valueText, headerText, _ := strings.Cut(text, ":")
	value := must(hex.DecodeString(valueText))
	var headers []kafka.Header
	if headerText != "" {
		headers = []kafka.Header{{Key: header, Value: must(hex.DecodeString(headerText))}}
	}

	var deserializer serde.Deserializer
	switch kind {
	case "avro":
		deserializer = must(avrov2.NewDeserializer(client, serde.ValueSerde, avrov2.NewDeserializerConfig()))
	case "json":
		deserializer = must(jsonschema.NewDeserializer(client, serde.ValueSerde, jsonschema.NewDeserializerConfig()))
	default:
		message := newProtobufOrder()
		deserializer = must(protobuf.NewDeserializer(client, serde.ValueSerde, protobuf.NewDeserializerConfig()))
		check(deserializer.DeserializeWithHeadersInto(topic, headers, value, message))
		return string(must(protojson.Marshal(message)))
	}
	var message order
	check(deserializer.DeserializeWithHeadersInto(topic, headers, value, &message))
	return string(must(json.Marshal(message)))
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		// A new client has nothing cached, so each line reaches the registry.
		client := must(schemaregistry.NewClient(schemaregistry.NewConfig(os.Args[1])))
		if words[0] == "read" {
			fmt.Println(read(client, words[1], words[2], words[3]))
		} else {
			fmt.Println(write(client, words[1], words[2], words[0] == "register", words[3]))
		}
	}
}
