// Plain imports all that a listener needs, and nothing optional.
package main

import (
	_ "github.com/hark-go/hark/ack"
	_ "github.com/hark-go/hark/consumer"
	_ "github.com/hark-go/hark/factory"
	_ "github.com/hark-go/hark/listener"
	_ "github.com/hark-go/hark/share"
)

func main() {}
