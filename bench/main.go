// Bench runs Hark and its peers, one at a time, against Apache Kafka, each in a separate
// process, and compares them. README.md says how it measures.
//
//	go run . -set headline
//	go run . -workloads share-long-tail -peers 'hark|franz' -rounds 3
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// options are the command's flags.
type options struct {
	brokers, postgres string
	sets              string
	page              string
	isExplicit        map[string]bool // by the name of a flag
	port              int
	workloads, peers  *regexp.Regexp
	backlogMiB        int64
	rounds            int
	window, warmUp    time.Duration
	out               string
	appendRuns, list  bool
	cpuProfile        string
	memProfile        string
}

func main() {
	log.SetFlags(log.Ltime)
	if os.Getenv(workerVariable) != "" {
		if err := serveStandardStreams(); err != nil {
			log.Fatal(err)
		}
		return
	}
	o := options{workloads: new(regexp.Regexp), peers: new(regexp.Regexp)}
	flag.StringVar(&o.brokers, "brokers", "", "use this running, warm cluster instead of starting one")
	flag.StringVar(&o.postgres, "postgres", "", "connection `URL` of PostgreSQL, without which River is skipped (default $HARK_TEST_POSTGRES)")
	flag.StringVar(&o.sets, "set", "", "comma-separated `names` of the sets in sets.go to run, such as headline or jobs")
	flag.StringVar(&o.page, "docs", "", "rewrite the generated tables of this Markdown `file` from the results")
	flag.IntVar(&o.port, "port", 31092, "first port of the cluster that is started")
	flag.TextVar(o.workloads, "workloads", regexp.MustCompile("^(share|consumer|batch)-"), "`regexp` of the workloads to run; -list -workloads . shows them all")
	flag.TextVar(o.peers, "peers", regexp.MustCompile(""), "`regexp` of the peers to run")
	flag.IntVar(&o.rounds, "rounds", 3, "runs of each peer; 0 only writes the table and the chart again")
	flag.DurationVar(&o.window, "window", 3*time.Second, "steady state to measure in each run; backlogs grow with it")
	flag.Int64Var(&o.backlogMiB, "backlog", defaultBacklogMiB, "largest backlog, in `MiB`")
	flag.DurationVar(&o.warmUp, "warm", 8*time.Second, "warm-up of each JVM, the brokers' included")
	flag.StringVar(&o.out, "out", "out", "`directory` of results.json, results.md and results.svg")
	flag.BoolVar(&o.appendRuns, "append", false, "add to a peer's earlier runs of a workload instead of replacing them")
	flag.BoolVar(&o.list, "list", false, "list the chosen workloads with their peers, and run nothing")
	flag.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of Hark's last window to this `file`")
	flag.StringVar(&o.memProfile, "memprofile", "", "write an allocation profile of Hark's last run to this `file`")
	flag.Parse()
	o.isExplicit = map[string]bool{}
	flag.Visit(func(f *flag.Flag) { o.isExplicit[f.Name] = true })
	o.postgres = cmp.Or(o.postgres, os.Getenv("HARK_TEST_POSTGRES"))
	if o.sets != "" && !o.isExplicit["warm"] {
		o.warmUp = setWarmUp
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runBenchmarks(ctx, o)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func runBenchmarks(ctx context.Context, o options) error {
	if o.window < 2*minWindow {
		return fmt.Errorf("-window must be at least %v", 2*minWindow)
	}
	if o.backlogMiB < 1 {
		return errors.New("-backlog must be at least 1")
	}
	selected, err := planWorkloads(o)
	if err != nil {
		return err
	}
	if len(selected) == 0 {
		return errors.New("-workloads and -peers match nothing: -list -workloads . shows the names")
	}
	if o.list {
		for _, w := range selected {
			fmt.Printf("%s: %s\n\t%v\n", w.Name, w.Description, w.peers)
		}
		return nil
	}
	results, err := openResults(o.out, o.appendRuns)
	if err != nil {
		return err
	}
	for _, size := range []int{1, 3} {
		matching := slices.DeleteFunc(slices.Clone(selected), func(w plannedWorkload) bool { return max(w.Brokers, 1) != size })
		if len(matching) > 0 && o.rounds > 0 && err == nil {
			err = runOnCluster(ctx, o, size, matching, results)
		}
	}
	fmt.Print(renderMarkdown(slices.DeleteFunc(slices.Clone(results.runs), func(r result) bool {
		return !slices.ContainsFunc(selected, func(w plannedWorkload) bool { return w.Name == r.Workload })
	})))
	if o.page != "" {
		err = errors.Join(err, updatePage(o.page, results.runs))
	}
	if results.failedCount > 0 {
		err = errors.Join(err, fmt.Errorf("%d runs failed", results.failedCount))
	}
	return errors.Join(err, results.writeFile(),
		os.WriteFile(filepath.Join(o.out, "results.md"), []byte(renderMarkdown(results.runs)), 0o644),
		os.WriteFile(filepath.Join(o.out, "results.svg"), []byte(renderChart(results.runs)), 0o644))
}

// runOnCluster runs the workloads ws, which all need size brokers.
func runOnCluster(ctx context.Context, o options, size int, ws []plannedWorkload, results *resultFile) error {
	c, err := openCluster(ctx, o, size)
	if err != nil {
		return err
	}
	defer c.close()
	if len(c.nodes) != size {
		log.Printf("skipping %v: they need %d brokers, and the cluster has %d", ws, size, len(c.nodes))
		return nil
	}
	if o.brokers == "" {
		if err := warmBrokers(ctx, o, c, ws); err != nil {
			return err
		}
	}
	for _, w := range ws {
		if err := runWorkload(ctx, c, w, results); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	return nil
}

// warmBrokers has the brokers compile the request paths that ws will use.
func warmBrokers(ctx context.Context, o options, c *cluster, ws []plannedWorkload) error {
	for _, k := range []workloadType{shareGroup, consumerGroup} {
		if !slices.ContainsFunc(ws, func(w plannedWorkload) bool { return (w.Kind == shareGroup) == (k == shareGroup) }) {
			continue
		}
		log.Printf("warming the brokers up for %s groups", k)
		w := workload{Name: "warm-up", Kind: k, Handlers: 1, MaxRate: 250_000}
		t, err := c.prepareTopic(ctx, w, o.window)
		if err != nil {
			return err
		}
		e := &peerRunner{peer: findPeer(w, "franz-go warm-up"), workload: w, cluster: c, topic: t, options: o}
		if err := e.warmUp(ctx); err != nil {
			return err
		}
	}
	return nil
}

// runWorkload runs each peer of planned once per round, rotating their order.
func runWorkload(ctx context.Context, c *cluster, planned plannedWorkload, results *resultFile) error {
	w, o := planned.workload, planned.options
	if w.Task == taskSchedule && o.postgres == "" {
		log.Printf("%s: skipping River, which needs -postgres", w.Name)
	}
	t, err := c.prepareTopic(ctx, w, o.window)
	if err != nil {
		return err
	}
	var runners []*peerRunner
	for _, p := range planned.peers {
		e := &peerRunner{peer: p, workload: w, cluster: c, topic: t, options: o}
		defer e.killWorkers()
		if err := e.preparePeer(ctx); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			results.addResult(result{Workload: w.Name, Peer: p.name, Failure: err.Error()})
			continue
		}
		runners = append(runners, e)
	}
	for round := range o.rounds {
		var interleaved []*peerRunner
		var measured []result
		for i := range runners {
			if e := runners[(i+round)%len(runners)]; planned.isInterleaved[e.peer.name] {
				interleaved = append(interleaved, e)
			} else {
				measured = append(measured, e.runTimed(ctx))
			}
		}
		measured = append(measured, runInterleaved(ctx, interleaved)...)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		for _, r := range measured {
			results.addResult(r)
		}
	}
	return results.writeFile()
}
