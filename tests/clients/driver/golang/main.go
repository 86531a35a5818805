// This program drives one of the clients that are written in Go. Its first argument names the client.
// The other arguments and the commands are described in ../doc.go.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

// commands are what a client can do, by name. Each takes words and answers with words.
type commands map[string]func(words []string) []string

var clients = map[string]func(brokers string, settings map[string]string) commands{
	"franz-go": franzCommands,
	"kafka-go": kafkaGoCommands,
	"sarama":   saramaCommands,
}

func main() {
	client := clients[os.Args[1]](os.Args[2], pairs(os.Args[3:]))
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		words := strings.Fields(input.Text())
		command, ok := client[words[0]]
		if !ok {
			log.Fatalf("there is no command %s", words[0])
		}
		fmt.Println("ok", strings.Join(command(words[1:]), " "))
	}
	check(input.Err())
}

// check ends the program at an error, which is how a driver says that a command failed.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func number(word string) int { return must(strconv.Atoi(word)) }

func pairs(words []string) map[string]string {
	result := map[string]string{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		result[key] = value
	}
	return result
}

func parseRecord(word string) (topic string, key, value []byte) {
	fields := strings.Split(word, "/")
	return fields[0], []byte(fields[1]), []byte(fields[2])
}

func formatRecord(topic string, partition int, offset int64, key, value []byte) string {
	return fmt.Sprintf("%s/%d/%d/%s/%s", topic, partition, offset, key, value)
}

func formatCount(name string, count int) string { return fmt.Sprintf("%s/%d", name, count) }

// consumed holds the records that a consumer has got in the background, until the next poll.
var consumed = make(chan string, 1000)

func poll([]string) (records []string) {
	timeUp := time.After(100 * time.Millisecond)
	for {
		select {
		case record := <-consumed:
			records = append(records, record)
		case <-timeUp:
			return records
		}
	}
}
