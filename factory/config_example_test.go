package factory_test

import (
	"crypto/tls"
	"fmt"
	"os"

	"github.com/hark-go/hark/factory"
)

func ExampleSASLScram512() {
	cluster := factory.Config{
		Brokers: []string{"kafka.example.com:9093"},
		TLS:     &tls.Config{},
		SASL:    factory.SASLScram512("shop", os.Getenv("SHOP_PASSWORD")),
	}
	fmt.Println(cluster)
	// Output: {Brokers:[kafka.example.com:9093] ClientID:"" TLS:true SASL:SCRAM-SHA-512 as "shop"}
}

func ExampleConfigFromFile() {
	cluster, err := factory.ConfigFromFile("testdata/client.properties")
	fmt.Println(cluster, err)
	// Output: {Brokers:[kafka.example.com:9093] ClientID:"shop" TLS:true SASL:PLAIN as "shop"} <nil>
}
