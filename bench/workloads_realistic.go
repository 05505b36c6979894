package main

import (
	"fmt"
	"slices"
	"time"
)

// task is what a workload's peers do with each record.
type task string

const (
	taskRaw       task = ""           // handler.handleRecord
	taskDecode    task = "decode"     // decode an order
	taskReply     task = "reply"      // decode an order, and produce its invoice
	taskSlowReply task = "slow-reply" // taskReply that sleeps for HandlerTime, with a reader that times its output
	taskLongJobs  task = "long-jobs"  // taskRaw, with 1 record in 1,000 running or waiting for 10 minutes
	taskOneTenant task = "one-tenant"

	// The peers of these tasks generate their records: see workload.isGenerated.
	taskSendAsync  task = "send-async"
	taskSend       task = "send"
	taskCall       task = "call"
	taskSchedule   task = "schedule"
	taskTwoTenants task = "two-tenants"
)

var orderTasks = []task{taskDecode, taskReply}

// isGenerated reports whether the peer writes its own records to job.Output instead of consuming
// a backlog. They are numbered as the offsets of partition 0, and their results are invoices.
func (w workload) isGenerated() bool {
	return slices.Contains([]task{taskSendAsync, taskSend, taskCall, taskSchedule, taskTwoTenants}, w.Task)
}

// writesInvoices reports whether the result of w is one invoice in job.Output for each record.
func (w workload) writesInvoices() bool {
	return slices.Contains([]task{taskReply, taskSlowReply, taskSendAsync, taskSend}, w.Task)
}

// buildOrderWorkloads lists the workloads of one topic together, so that it is filled once.
func buildOrderWorkloads() (ws []workload) {
	for _, f := range []format{formatJSON, formatAvro, formatProtobuf} {
		for _, isLarge := range []bool{false, true} {
			spec := topicSpec{Format: f, Large: isLarge, Keys: 10_000, Orders: 50_000, ValueBytes: 600}
			suffix, input, maxRate := string(f), fmt.Sprintf("small %s orders", f), 1_500_000
			if isLarge {
				spec.Orders, spec.ValueBytes, spec.BatchBytes = 2000, 10_000, 64<<10
				suffix, input = suffix+"-large", fmt.Sprintf("large %s orders", f)
			}
			if f != formatJSON {
				spec.ValueBytes, maxRate = spec.ValueBytes*2/5, 2_500_000
			}
			addWorkload := func(w workload, variant, action string) {
				w.Name = fmt.Sprintf("%s-%s-%s%s", w.Task, w.Kind, suffix, variant)
				w.Description = fmt.Sprintf("%s, %s group, %s", action, w.Kind, input)
				w.TopicSpec, w.MaxRate = spec, maxRate
				ws = append(ws, w)
			}
			for _, k := range []workloadType{consumerGroup, shareGroup} {
				addWorkload(workload{Task: taskDecode, Kind: k, Handlers: 16}, "", "Decode")
				addWorkload(workload{Task: taskReply, Kind: k, Handlers: 16}, "", "Decode and reply")
			}
			addWorkload(workload{Task: taskReply, Kind: consumerGroup, Order: byKey, Handlers: 256, HarkAndFranzOnly: true}, "-by-key", "Reply by key with 256 handlers")
			if f == formatJSON && !isLarge {
				addWorkload(workload{Task: taskReply, Kind: consumerGroup, Handlers: 16, Transactional: true}, "-transactional", "Reply in transactions")
				addWorkload(workload{Task: taskSlowReply, Kind: consumerGroup, Order: byKey, Handlers: 128, HandlerTime: 5 * ms, Transactional: true},
					"-transactional", "Reply in transactions, by key with 128 handlers of 5 ms")
				addWorkload(workload{Task: taskDecode, Kind: consumerGroup, Handlers: 16, Telemetry: true, HarkAndFranzOnly: true}, "-telemetry", "Decode with telemetry")
			}
		}
	}
	return ws
}

// generatedRecords describes the records of a workload that has no backlog.
var generatedRecords = topicSpec{Format: formatJSON, Partitions: 1, Keys: 10_000, Orders: 10_000}

func buildProducerWorkloads() []workload {
	requests := generatedRecords
	requests.Orders = 1000 // job.Requests carries them to the worker
	return []workload{
		{Name: "send-async", Description: "One goroutine sends JSON invoices asynchronously",
			Task: taskSendAsync, Kind: producerOnly, Handlers: 1, TopicSpec: generatedRecords, MaxRate: 5_000_000},
		{Name: "send-one", Description: "One goroutine waits for each JSON invoice that it sends",
			Task: taskSend, Kind: producerOnly, Handlers: 1, TopicSpec: generatedRecords, MaxRate: 100_000},
		{Name: "call-1", Description: "Request and reply, one caller",
			Task: taskCall, Kind: consumerGroup, Handlers: 1, TopicSpec: requests, MaxRate: 100_000},
		{Name: "call-64", Description: "Request and reply, 64 callers",
			Task: taskCall, Kind: consumerGroup, Handlers: 64, TopicSpec: requests, MaxRate: 1_000_000},
	}
}

func buildJobQueueWorkloads() (ws []workload) {
	ws = append(ws, workload{Name: "jobs-share-long", Description: "Share group, 64 jobs of 5 ms at a time; 1 in 1,000 takes 10 minutes",
		Task: taskLongJobs, Kind: shareGroup, Handlers: 64, HandlerTime: 5 * ms, RampUp: 1500 * ms})
	for _, k := range []workloadType{shareGroup, consumerGroup} {
		addWorkload := func(name, description string, w workload) {
			w.Name, w.Description = fmt.Sprintf("jobs-%s-%s", k, name), fmt.Sprintf("%s, %s group", description, k)
			w.Kind, w.Order = k, unordered
			if w.isGenerated() {
				w.TopicSpec = generatedRecords
			}
			ws = append(ws, w)
		}
		addWorkload("one-tenant", "One tenant, 64 handlers of 5 ms", workload{Task: taskOneTenant, Handlers: 64, HandlerTime: 5 * ms})
		addWorkload("two-tenants", "A second tenant behind 100,000 records of 50 ms, 64 handlers",
			workload{Task: taskTwoTenants, Handlers: 64, HandlerTime: 50 * ms, Records: firstTenantRecords + 700, Rate: 100})
		addWorkload("scheduled-burst", "100,000 jobs due at one instant", workload{Task: taskSchedule, Handlers: 16, Records: 100_000, RampUp: 6 * time.Second})
		addWorkload("scheduled-steady", "5,000 jobs due a second", workload{Task: taskSchedule, Handlers: 16, Records: 20_000, Rate: 5000, RampUp: 4 * time.Second})
	}
	return ws
}
