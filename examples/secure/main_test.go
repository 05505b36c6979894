package main

import "fmt"

func Example() {
	fmt.Println(run("", "greetings"))
	// Output:
	// authenticating with SCRAM-SHA-512 as "shop"
	// received "hello over TLS"
	// authenticating with SCRAM-SHA-512 as "shop"
	// with a wrong password: authentication failed
	// <nil>
}
