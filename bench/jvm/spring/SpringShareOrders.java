/** Spring Kafka's share container on orders. It has no batch listener. */
final class SpringShareOrders implements Peer {
  @Override
  public AutoCloseable start(Job job, Handler handler) {
    return startContainer(job, new OrderListener<>(job, handler, OrderListener.selectCodec(job)));
  }

  private static <O, I> AutoCloseable startContainer(Job job, OrderListener<O, I> listener) {
    return listener.closeAfter(SpringShare.startContainer(job, listener, listener.codec));
  }
}
