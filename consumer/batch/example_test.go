package batch_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/consumer/batch"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
)

// startBroker starts an embedded broker whose topic "words" holds words.
func startBroker(words ...string) (cluster factory.Config, stop func()) {
	fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "words"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...), kgo.DefaultProduceTopic("words"))
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
	for _, word := range words {
		if err := producer.ProduceSync(context.Background(), kgo.StringRecord(word)).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
	return factory.Config{Brokers: fake.ListenAddrs()}, fake.Close
}

func ExampleRun() {
	cluster, stop := startBroker("one", "two", "three")
	defer stop()
	job, err := factory.NewConsumer(cluster).Job(batch.Config{Name: "print", Topics: []string{"words"}})
	if err != nil {
		log.Fatal(err)
	}
	printWords := func(_ context.Context, words []*listener.Record[string]) error {
		for _, word := range words {
			fmt.Println(word.Value)
		}
		return nil
	}
	fmt.Println(batch.Run(context.Background(), job, printWords))
	fmt.Println(errors.Is(batch.Run(context.Background(), job, printWords), batch.ErrFinished))
	// Output:
	// one
	// two
	// three
	// <nil>
	// true
}

func ExampleReader() {
	cluster, stop := startBroker("one", "two", "three")
	defer stop()
	job, err := factory.NewConsumer(cluster).Job(batch.Config{Name: "pairs", Topics: []string{"words"}})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	var pair []string
	reader := batch.NewReader[string](job, func(context.Context) error {
		fmt.Println(pair)
		pair = nil
		return nil
	})
	for word, err := range reader.All(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if pair = append(pair, word.Value); len(pair) == 2 {
			if err := reader.Checkpoint(ctx); err != nil {
				log.Fatal(err)
			}
		}
	}
	// Output:
	// [one two]
	// [three]
}
