import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;

/** Jackson with prepared readers and writers, and no type headers. */
final class JsonCodec implements OrderCodec<JsonCodec.Order, JsonCodec.Invoice> {
  public static final class Order {
    public String id, customerId, email, currency;
    public long sequence, createdAt;
    public boolean express;
    public Address address;
    public List<LineItem> items;
  }

  public static final class Address {
    public String name, street, city, postalCode, country;
  }

  public static final class LineItem {
    public String sku, title;
    public int quantity;
    public long cents;
  }

  public static final class Invoice {
    public String orderId, customerId, currency;
    public long sequence, netCents, taxCents;
    public Address address;
    public int itemCount;
  }

  private static final ObjectMapper MAPPER = new ObjectMapper();
  static final ObjectReader ORDER_READER = MAPPER.readerFor(Order.class), INVOICE_READER = MAPPER.readerFor(Invoice.class);
  static final ObjectWriter ORDER_WRITER = MAPPER.writerFor(Order.class), INVOICE_WRITER = MAPPER.writerFor(Invoice.class);

  static <T> T readValue(ObjectReader reader, byte[] data) {
    try {
      return reader.readValue(data);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  static byte[] writeValue(ObjectWriter writer, Object value) {
    try {
      return writer.writeValueAsBytes(value);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public Order deserialize(String topic, byte[] data) {
    return readValue(ORDER_READER, data);
  }

  @Override
  public byte[] serialize(String topic, Invoice invoice) {
    return writeValue(INVOICE_WRITER, invoice);
  }

  private static long addAddress(long digest, Address a) {
    return OrderCodec.addAddress(digest, a.name, a.street, a.city, a.postalCode, a.country);
  }

  @Override
  public long digestOrder(Order o) {
    long digest = addAddress(OrderCodec.digestHeader(o.id, o.customerId, o.email, o.currency, o.createdAt, o.express), o.address);
    for (LineItem item : o.items) {
      digest = OrderCodec.addItem(digest, item.sku, item.title, item.quantity, item.cents);
    }
    return digest;
  }

  static long digestInvoice(Invoice v) {
    long digest = OrderCodec.addText(OrderCodec.addText(OrderCodec.addText(0, v.orderId), v.customerId), v.currency);
    digest = OrderCodec.addNumber(addAddress(digest, v.address), v.itemCount);
    return OrderCodec.addNumber(OrderCodec.addNumber(digest, v.netCents), v.taxCents);
  }

  @Override
  public Invoice buildInvoice(Order o, long sequence) {
    Invoice v = new Invoice();
    v.orderId = o.id;
    v.sequence = sequence;
    v.customerId = o.customerId;
    v.currency = o.currency;
    v.address = o.address;
    for (LineItem item : o.items) {
      v.itemCount += item.quantity;
      v.netCents += item.quantity * item.cents;
    }
    v.taxCents = v.netCents * TAX_PERCENT / 100;
    return v;
  }
}
