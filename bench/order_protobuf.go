package main

//go:generate protoc -I schema --go_out=orderpb --go_opt=paths=source_relative order.proto

import "github.com/hark-go/hark/bench/orderpb"

func convertOrderToProtobuf(o *salesOrder) *orderpb.Order {
	a := o.Address
	m := &orderpb.Order{
		Id: o.ID, Sequence: o.Sequence, CustomerId: o.CustomerID, Email: o.Email, Currency: o.Currency, CreatedAt: o.CreatedAt, Express: o.Express,
		Address: &orderpb.Address{Name: a.Name, Street: a.Street, City: a.City, PostalCode: a.PostalCode, Country: a.Country},
	}
	for _, item := range o.Items {
		m.Items = append(m.Items, &orderpb.LineItem{Sku: item.SKU, Title: item.Title, Quantity: item.Quantity, Cents: item.Cents})
	}
	return m
}

func convertAddressFromProtobuf(a *orderpb.Address) address {
	return address{a.GetName(), a.GetStreet(), a.GetCity(), a.GetPostalCode(), a.GetCountry()}
}

func convertInvoiceFromProtobuf(m *orderpb.Invoice) invoice {
	return invoice{m.OrderId, m.Sequence, m.CustomerId, m.Currency, convertAddressFromProtobuf(m.Address), m.ItemCount, m.NetCents, m.TaxCents}
}

// digestProtobufOrder is digestOrder for the generated type.
func digestProtobufOrder(o *orderpb.Order) digest {
	a := convertAddressFromProtobuf(o.Address)
	d := digest(0).addText(o.Id).addText(o.CustomerId).addText(o.Email).addText(o.Currency).addNumber(o.CreatedAt).addFlag(o.Express).addAddress(&a)
	for _, item := range o.Items {
		d = d.addText(item.Sku).addText(item.Title).addNumber(int64(item.Quantity)).addNumber(item.Cents)
	}
	return d
}

// buildProtobufInvoice is buildInvoice for the generated types.
func buildProtobufInvoice(o *orderpb.Order, sequence int64) *orderpb.Invoice {
	v := &orderpb.Invoice{OrderId: o.Id, Sequence: sequence, CustomerId: o.CustomerId, Currency: o.Currency, Address: o.Address}
	for _, item := range o.Items {
		v.ItemCount += item.Quantity
		v.NetCents += int64(item.Quantity) * item.Cents
	}
	v.TaxCents = v.NetCents * taxPercent / 100
	return v
}
