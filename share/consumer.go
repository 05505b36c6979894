package share

import "github.com/hark-go/hark/listener"

// Consumer is a member of a share group whose caller polls for records. Unlike
// other share consumers it can be polled while earlier records are unsettled:
// they stay acquired, and their locks are renewed. [listener.Puller] has its methods.
type Consumer = listener.Puller
