// Secure consumes a share group over TLS with SCRAM authentication, configured by a
// client.properties file, and then shows what a wrong password looks like.
//
//	go run ./examples/secure
//
// It starts its own embedded broker. To listen to a topic of your own cluster
// until you interrupt it:
//
//	go run ./examples/secure -config client.properties -topic greetings
package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

func main() {
	config := flag.String("config", "", "a client.properties `file`; without it, an embedded broker is used")
	topic := flag.String("topic", "greetings", "the topic to consume")
	flag.Parse()
	if err := run(*config, *topic); err != nil {
		log.Fatal(err)
	}
}

func run(config, topic string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if config == "" {
		return runOnEmbeddedBroker(ctx, topic)
	}
	cluster, err := factory.ConfigFromFile(config)
	if err != nil {
		return err
	}
	return consumeTopic(ctx, cluster, topic, func() {})
}

// consumeTopic prints each record of topic and then calls handled, until ctx ends.
func consumeTopic(ctx context.Context, cluster factory.Config, topic string, handled func()) error {
	fmt.Println("authenticating with", cluster.SASL)
	greetings, err := factory.NewShare(cluster).Container(
		share.Config{Group: "hark-secure-example", Topics: []string{topic}},
		listener.Func[string](func(_ context.Context, r *listener.Record[string]) error {
			fmt.Printf("received %q\n", r.Value)
			handled()
			return nil
		}))
	if err != nil {
		return err
	}
	return greetings.Run(ctx)
}

func runOnEmbeddedBroker(ctx context.Context, topic string) error {
	config, stopBroker, err := startBroker(ctx, topic)
	if err != nil {
		return err
	}
	defer stopBroker()

	cluster, err := factory.ConfigFromFile(config)
	if err != nil {
		return err
	}
	untilFirst, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := consumeTopic(untilFirst, cluster, topic, cancel); err != nil {
		return err
	}

	cluster.SASL = factory.SASLScram512(user, "a wrong password")
	err = consumeTopic(ctx, cluster, topic, func() {})
	if !errors.Is(err, listener.ErrAuthentication) {
		return errors.Join(errors.New("a wrong password was not rejected"), err)
	}
	fmt.Println("with a wrong password:", listener.ErrAuthentication)
	return nil
}

const user = "shop"

const properties = `bootstrap.servers=%s
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
  username="%s" password="%s";
ssl.truststore.type=PEM
ssl.truststore.certificates=%s
`

// startBroker starts a broker with TLS and SASL and one record in topic,
// and returns the path of a client.properties file.
func startBroker(ctx context.Context, topic string) (config string, stop func(), err error) {
	// httptest has a certificate for 127.0.0.1. Its key is public, so it suits only an embedded broker.
	server := httptest.NewTLSServer(nil)
	server.Close()
	trustedPEM := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	password := rand.Text()
	broker, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic),
		kfake.TLS(&tls.Config{Certificates: server.TLS.Certificates}),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", user, password))
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "hark-secure")
	if err != nil {
		broker.Close()
		return "", nil, err
	}
	stop = func() { broker.Close(); os.RemoveAll(dir) }

	config = filepath.Join(dir, "client.properties")
	content := fmt.Appendf(nil, properties, broker.ListenAddrs()[0], user, password, strings.ReplaceAll(trustedPEM, "\n", `\n`))
	if err := errors.Join(os.WriteFile(config, content, 0o600), produceGreeting(ctx, config, topic)); err != nil {
		stop()
		return "", nil, err
	}
	return config, stop, nil
}

func produceGreeting(ctx context.Context, config, topic string) error {
	cluster, err := factory.ConfigFromFile(config)
	if err != nil {
		return err
	}
	opts, err := cluster.ClientOptions()
	if err != nil {
		return err
	}
	producer, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer producer.Close()
	return producer.ProduceSync(ctx, &kgo.Record{Topic: topic, Value: []byte("hello over TLS")}).FirstErr()
}
