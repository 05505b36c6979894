import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serializer;

/** The Java equivalent of order.go, for one format's order type O and invoice type I. Implementations are thread-safe. */
interface OrderCodec<O, I> extends Deserializer<O>, Serializer<I> {
  int TAX_PERCENT = 19;

  long digestOrder(O order);

  I buildInvoice(O order, long sequence);

  @Override
  default void configure(java.util.Map<String, ?> configs, boolean isKey) {}

  @Override
  default void close() {}

  static long addNumber(long digest, long n) {
    return digest * 1_000_003 + n;
  }

  static long addText(long digest, String text) {
    return addNumber(digest, text.isEmpty() ? 0 : text.charAt(0) << 8 | text.charAt(text.length() - 1));
  }

  static long digestHeader(String id, String customerId, String email, String currency, long createdAt, boolean express) {
    return addNumber(addNumber(addText(addText(addText(addText(0, id), customerId), email), currency), createdAt), express ? 1 : 0);
  }

  static long addAddress(long digest, String name, String street, String city, String postalCode, String country) {
    return addText(addText(addText(addText(addText(digest, name), street), city), postalCode), country);
  }

  static long addItem(long digest, String sku, String title, int quantity, long cents) {
    return addNumber(addNumber(addText(addText(digest, sku), title), quantity), cents);
  }
}
