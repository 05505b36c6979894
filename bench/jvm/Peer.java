/** One way to consume a job. Closing the result settles what was handled and leaves the group. */
interface Peer {
  AutoCloseable start(Job job, Handler handler) throws Exception;
}
