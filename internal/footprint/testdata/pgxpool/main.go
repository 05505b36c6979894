// Pgxpool imports the inbox and the outbox for pgx's own pool.
package main

import (
	_ "github.com/hark-go/hark/inbox/pgxinbox"
	_ "github.com/hark-go/hark/outbox/pgxoutbox"
)

func main() {}
