// Serves Google's Bigtable emulator from Debian's source package, which has no command for it.
package main

import (
	"flag"
	"log"

	"cloud.google.com/go/bigtable/bttest"
)

func main() {
	host, port := flag.String("host", "127.0.0.1", ""), flag.String("port", "9000", "")
	flag.Parse()
	if _, err := bttest.NewServer(*host + ":" + *port); err != nil {
		log.Fatal(err)
	}
	select {}
}
