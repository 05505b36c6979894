import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import orderavro.Address;
import orderavro.BillingAddress;
import orderavro.Invoice;
import orderavro.LineItem;
import orderavro.Order;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.specific.SpecificDatumReader;
import org.apache.avro.specific.SpecificDatumWriter;

/** Avro's generated classes in Schema Registry's framing, with fixed schemas instead of a registry's cache. */
final class AvroCodec implements OrderCodec<Order, Invoice> {
  private static final byte[] INVOICE_PREFIX = {0, 0, 0, 0, 2};

  private final SpecificDatumReader<Order> reader = new SpecificDatumReader<>(Order.class);
  private final SpecificDatumWriter<Invoice> writer = new SpecificDatumWriter<>(Invoice.class);

  AvroCodec() {
    reader.getData().setFastReaderEnabled(true);
  }

  @Override
  public Order deserialize(String topic, byte[] data) {
    try {
      return reader.read(null, DecoderFactory.get().binaryDecoder(data, INVOICE_PREFIX.length, data.length - INVOICE_PREFIX.length, null));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public byte[] serialize(String topic, Invoice invoice) {
    try {
      var out = new ByteArrayOutputStream(160);
      out.write(INVOICE_PREFIX);
      writer.write(invoice, EncoderFactory.get().directBinaryEncoder(out, null));
      return out.toByteArray();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public long digestOrder(Order o) {
    Address a = o.getAddress();
    long digest = OrderCodec.digestHeader(o.getId(), o.getCustomerId(), o.getEmail(), o.getCurrency(), o.getCreatedAt(), o.getExpress());
    digest = OrderCodec.addAddress(digest, a.getName(), a.getStreet(), a.getCity(), a.getPostalCode(), a.getCountry());
    for (LineItem item : o.getItems()) {
      digest = OrderCodec.addItem(digest, item.getSku(), item.getTitle(), item.getQuantity(), item.getCents());
    }
    return digest;
  }

  @Override
  public Invoice buildInvoice(Order o, long sequence) {
    int itemCount = 0;
    long netCents = 0;
    for (LineItem item : o.getItems()) {
      itemCount += item.getQuantity();
      netCents += item.getQuantity() * item.getCents();
    }
    Address a = o.getAddress();
    var address = new BillingAddress(a.getName(), a.getStreet(), a.getCity(), a.getPostalCode(), a.getCountry());
    return new Invoice(o.getId(), sequence, o.getCustomerId(), o.getCurrency(), address, itemCount, netCents, netCents * TAX_PERCENT / 100);
  }
}
