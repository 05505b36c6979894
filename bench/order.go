package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/google/uuid"
)

// salesOrder is the input of the realistic workloads. schema/ has its Avro and Protobuf
// forms, and jvm/spring/OrderCodec.java the Java equivalent of this file's digests and buildInvoice.
type salesOrder struct {
	ID         string     `json:"id" avro:"id"`
	Sequence   int64      `json:"sequence" avro:"sequence"`
	CustomerID string     `json:"customerId" avro:"customerId"`
	Email      string     `json:"email" avro:"email"`
	Currency   string     `json:"currency" avro:"currency"`
	CreatedAt  int64      `json:"createdAt" avro:"createdAt"`
	Express    bool       `json:"express" avro:"express"`
	Address    address    `json:"address" avro:"address"`
	Items      []lineItem `json:"items" avro:"items"`
}

type address struct {
	Name       string `json:"name" avro:"name"`
	Street     string `json:"street" avro:"street"`
	City       string `json:"city" avro:"city"`
	PostalCode string `json:"postalCode" avro:"postalCode"`
	Country    string `json:"country" avro:"country"`
}

type lineItem struct {
	SKU      string `json:"sku" avro:"sku"`
	Title    string `json:"title" avro:"title"`
	Quantity int32  `json:"quantity" avro:"quantity"`
	Cents    int64  `json:"cents" avro:"cents"`
}

// invoice is the output for one order. Sequence is the order's position: see encodePosition.
type invoice struct {
	OrderID    string  `json:"orderId" avro:"orderId"`
	Sequence   int64   `json:"sequence" avro:"sequence"`
	CustomerID string  `json:"customerId" avro:"customerId"`
	Currency   string  `json:"currency" avro:"currency"`
	Address    address `json:"address" avro:"address"`
	ItemCount  int32   `json:"itemCount" avro:"itemCount"`
	NetCents   int64   `json:"netCents" avro:"netCents"`
	TaxCents   int64   `json:"taxCents" avro:"taxCents"`
}

const taxPercent = 19

// Each word starts and ends with an ASCII character, as digest.addText requires.
var (
	firstNames = strings.Fields("Anna Björn Carlos Dmitri Elena Fatima Grace Hiroshi Ines Jürgen Kwame Lucía Mei Noah Olivia Priya Quentin Rosa Sven Tomás")
	lastNames  = strings.Fields("Andersson Brown Chen Dubois Evans Fischer García Hansen Ito Jones Kowalski López Müller Nguyen O'Brien Patel Rossi Silva Tanaka Weber")
	streets    = strings.Fields("Station Church Mill Park Garden Harbour Market Linden Castle River Bridge School Meadow Victoria Orchard Hill")
	cities     = strings.Fields("Berlin/DE/EUR München/DE/EUR Paris/FR/EUR Lyon/FR/EUR Madrid/ES/EUR Milano/IT/EUR London/GB/GBP Leeds/GB/GBP Zürich/CH/CHF Stockholm/SE/SEK Chicago/US/USD Seattle/US/USD Toronto/CA/CAD Osaka/JP/JPY")
	materials  = strings.Fields("Steel Oak Cotton Glass Linen Copper Wool Bamboo Ceramic Leather Marble Nylon")
	products   = strings.Fields("kettle lamp chair towel mug shelf blanket clock vase pan backpack desk mirror bowl cable rug")
)

// generateOrder returns the same order for the same index. It has 2 to 6 line items, or 120 to 140 if isLarge.
func generateOrder(index int, isLarge bool) *salesOrder {
	random := rand.New(rand.NewPCG(hashPosition(0, int64(index)), 7))
	pickWord := func(words []string) string { return words[random.IntN(len(words))] }
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:], random.Uint64())
	binary.BigEndian.PutUint64(id[8:], random.Uint64())
	firstName, lastName, city := pickWord(firstNames), pickWord(lastNames), strings.Split(pickWord(cities), "/")
	o := &salesOrder{
		ID: id.String(), Sequence: int64(index), CustomerID: fmt.Sprintf("cust-%06d", random.IntN(1_000_000)),
		Email:    fmt.Sprintf("%s%d@example.com", strings.ToLower(lastName), random.IntN(1000)),
		Currency: city[2], CreatedAt: 1_767_225_600_000 + random.Int64N(30*86_400_000), Express: random.IntN(5) == 0,
		Address: address{
			Name: firstName + " " + lastName, Street: fmt.Sprintf("%d %s Road", 1+random.IntN(300), pickWord(streets)),
			City: city[0], PostalCode: fmt.Sprintf("%05d", random.IntN(100_000)), Country: city[1],
		},
	}
	itemCount := 2 + random.IntN(5)
	if isLarge {
		itemCount = 120 + random.IntN(21)
	}
	for range itemCount {
		o.Items = append(o.Items, lineItem{
			SKU:   fmt.Sprintf("%c%c-%06d", 'A'+random.IntN(26), 'A'+random.IntN(26), random.IntN(1_000_000)),
			Title: pickWord(materials) + " " + pickWord(products), Quantity: 1 + random.Int32N(5), Cents: 99 + 50*random.Int64N(400),
		})
	}
	return o
}

// buildInvoice is the transformation of the reply workloads.
func buildInvoice(o *salesOrder, sequence int64) invoice {
	v := invoice{OrderID: o.ID, Sequence: sequence, CustomerID: o.CustomerID, Currency: o.Currency, Address: o.Address}
	for i := range o.Items {
		v.ItemCount += o.Items[i].Quantity
		v.NetCents += int64(o.Items[i].Quantity) * o.Items[i].Cents
	}
	v.TaxCents = v.NetCents * taxPercent / 100
	return v
}

// digest is a hash of every field of a decoded value but Sequence. It is cheap enough for a timed handler.
type digest uint64

func (d digest) addNumber(n int64) digest { return d*1_000_003 + digest(n) }

func (d digest) addFlag(isSet bool) digest {
	if isSet {
		return d.addNumber(1)
	}
	return d.addNumber(0)
}

// addText hashes the first and last characters, which must be ASCII so that Java's agree.
func (d digest) addText(text string) digest {
	if text == "" {
		return d.addNumber(0)
	}
	return d.addNumber(int64(text[0])<<8 | int64(text[len(text)-1]))
}

func (d digest) addAddress(a *address) digest {
	return d.addText(a.Name).addText(a.Street).addText(a.City).addText(a.PostalCode).addText(a.Country)
}

func digestOrder(o *salesOrder) digest {
	d := digest(0).addText(o.ID).addText(o.CustomerID).addText(o.Email).addText(o.Currency).addNumber(o.CreatedAt).addFlag(o.Express).addAddress(&o.Address)
	for i := range o.Items {
		item := &o.Items[i]
		d = d.addText(item.SKU).addText(item.Title).addNumber(int64(item.Quantity)).addNumber(item.Cents)
	}
	return d
}

func digestInvoice(v *invoice) digest {
	return digest(0).addText(v.OrderID).addText(v.CustomerID).addText(v.Currency).addAddress(&v.Address).
		addNumber(int64(v.ItemCount)).addNumber(v.NetCents).addNumber(v.TaxCents)
}

// selectOrder returns the index, for generateOrder, of the order at a position.
func (s topicSpec) selectOrder(partition int32, offset int64) int {
	return int(hashPosition(partition, offset) >> 32 % uint64(s.Orders))
}

// selectKey returns the index of the key of the order at a position. Each key has one partition.
func (s topicSpec) selectKey(partition int32, offset int64) int {
	keyCount := (s.Keys - int(partition) + s.Partitions - 1) / s.Partitions
	return int(uint32(hashPosition(partition, offset)))%keyCount*s.Partitions + int(partition)
}

func (s topicSpec) generateKeys() [][]byte {
	keys := make([][]byte, s.Keys)
	for k := range keys {
		keys[k] = fmt.Append(nil, "key-", k)
	}
	return keys
}

// newInvoiceGenerator returns a function that gives the invoice at an offset of partition 0.
func (s topicSpec) newInvoiceGenerator() func(offset int64) invoice {
	invoices := make([]invoice, s.Orders)
	for i := range invoices {
		invoices[i] = buildInvoice(generateOrder(i, s.Large), 0)
	}
	return func(offset int64) invoice {
		v := invoices[s.selectOrder(0, offset)]
		v.Sequence = offset
		return v
	}
}
