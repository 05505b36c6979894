package kafkatest

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SetClientQuota sets a quota of clientID, such as "consumer_byte_rate", until
// the test ends. Only Apache Kafka enforces it. Use [Cluster.Name] for clientID.
func (a configAdmin) SetClientQuota(clientID, key string, value float64) {
	a.t.Helper()
	a.requireNoError(a.alterClientQuota(clientID, kadm.AlterClientQuotaOp{Key: key, Value: value}), "set "+key)
	a.t.Cleanup(func() { _ = a.alterClientQuota(clientID, kadm.AlterClientQuotaOp{Key: key, Remove: true}) })

	a.waitOnEveryBroker("the quota of "+clientID, func(broker kmsg.Requestor) error {
		req := kmsg.NewPtrDescribeClientQuotasRequest()
		req.Components = []kmsg.DescribeClientQuotasRequestComponent{{EntityType: "client-id", Match: &clientID}}
		resp, err := req.RequestWith(a.newContext(), broker)
		if err != nil {
			return err
		}
		for _, entry := range resp.Entries {
			for _, quota := range entry.Values {
				if quota.Key == key && quota.Value == value {
					return nil
				}
			}
		}
		return fmt.Errorf("a broker lacks %s=%v", key, value)
	})
}

func (a configAdmin) alterClientQuota(clientID string, op kadm.AlterClientQuotaOp) error {
	altered, err := a.Admin.AlterClientQuotas(a.newContext(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{op},
	}})
	if err != nil {
		return err
	}
	return altered[0].Err
}
