import com.google.protobuf.InvalidProtocolBufferException;
import java.io.UncheckedIOException;
import orderpb.Address;
import orderpb.Invoice;
import orderpb.LineItem;
import orderpb.Order;

/** Protobuf's generated classes, with no framing. */
final class ProtobufCodec implements OrderCodec<Order, Invoice> {
  @Override
  public Order deserialize(String topic, byte[] data) {
    try {
      return Order.parseFrom(data);
    } catch (InvalidProtocolBufferException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public byte[] serialize(String topic, Invoice invoice) {
    return invoice.toByteArray();
  }

  @Override
  public long digestOrder(Order o) {
    Address a = o.getAddress();
    long digest = OrderCodec.digestHeader(o.getId(), o.getCustomerId(), o.getEmail(), o.getCurrency(), o.getCreatedAt(), o.getExpress());
    digest = OrderCodec.addAddress(digest, a.getName(), a.getStreet(), a.getCity(), a.getPostalCode(), a.getCountry());
    for (LineItem item : o.getItemsList()) {
      digest = OrderCodec.addItem(digest, item.getSku(), item.getTitle(), item.getQuantity(), item.getCents());
    }
    return digest;
  }

  @Override
  public Invoice buildInvoice(Order o, long sequence) {
    int itemCount = 0;
    long netCents = 0;
    for (LineItem item : o.getItemsList()) {
      itemCount += item.getQuantity();
      netCents += item.getQuantity() * item.getCents();
    }
    return Invoice.newBuilder().setOrderId(o.getId()).setSequence(sequence).setCustomerId(o.getCustomerId()).setCurrency(o.getCurrency())
        .setAddress(o.getAddress()).setItemCount(itemCount).setNetCents(netCents).setTaxCents(netCents * TAX_PERCENT / 100).build();
  }
}
