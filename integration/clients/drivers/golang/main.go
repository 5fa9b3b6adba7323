// Command golang is the driver for sarama and kafka-go. The client's name comes first,
// then the command line that package clients describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"iter"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	commands := map[string]func(ctx context.Context, brokers []string, topics, codecOrGroup string) error{
		"sarama produce":   saramaProduce,
		"sarama consume":   saramaConsume,
		"kafka-go produce": kafkaGoProduce,
		"kafka-go consume": kafkaGoConsume,
	}
	client, verb := os.Args[1], os.Args[2]
	brokers, topics, codecOrGroup := strings.Split(os.Args[3], ","), os.Args[4], os.Args[5]

	err := commands[client+" "+verb](ctx, brokers, topics, codecOrGroup)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// inputRecords yields the key and value of each line of standard input, which a tab parts.
func inputRecords() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if key, value, _ := strings.Cut(lines.Text(), "\t"); !yield(key, value) {
				return
			}
		}
	}
}

// printRecord writes the line that the tests expect of every driver.
func printRecord(topic string, partition int, offset int64, key, value []byte, headers []string) {
	fmt.Printf("%s\t%d\t%d\t%s\t%s\t%s\n", topic, partition, offset, key, value, strings.Join(headers, ","))
}
