// Databasesql imports the inbox and the outbox for database/sql.
package main

import (
	_ "github.com/hark-go/hark/inbox"
	_ "github.com/hark-go/hark/outbox"
)

func main() {}
