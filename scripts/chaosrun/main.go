//go:build unix

// Chaosrun injects faults into listeners and verifies their delivery guarantees.
// Run it as scripts/chaos; docs/chaos.md describes it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hark-go/hark/scripts/chaosrun/check"
)

// durationMargin is how many recovery timeouts a run may exceed -duration by before it is canceled.
const durationMargin = 40

type options struct {
	profile       profile
	seed          uint64
	duration      time.Duration
	rate          int
	listenerTypes []*listenerType
	faultPattern  *regexp.Regexp
	inputPattern  *regexp.Regexp
	port          int
	version       string
	broker        string
	soak          bool
	limits        bool
	upgrade       bool
	ackFirst      bool
	keep          bool

	minRecordCount, minFaultCount int // a run continues after duration until it has these

	pipeline          bool
	hasTargets        bool   // a pipeline ends at targetRowCount and targetFaultCount, which it must reach within duration
	disabledMechanism string // empty, or one of mechanisms

	name string // the main topic, and the prefix of the other topic and group names
	dir  string // for journals and logs

	firstReleasePath string // the executable of the first workers; empty without -upgrade
}

func (options) logf(format string, args ...any) {
	fmt.Printf("%v %s\n", check.Now(), fmt.Sprintf(format, args...))
}

func main() {
	if encoded := os.Getenv(workerVariable); encoded != "" {
		os.Exit(runWorkerProcess(encoded))
	}
	o, err := parseOptions()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(2)
	}
	if err := runChaosTest(o); err != nil {
		o.logf("FAILED with seed %d\n%v", o.seed, err)
		os.Exit(1)
	}
	o.logf("passed")
}

func parseOptions() (o options, err error) {
	var names []string
	for _, k := range listenerTypes {
		names = append(names, k.name)
	}
	flag.Uint64Var(&o.seed, "seed", 0, "determines the faults and the records (default random)")
	flag.DurationVar(&o.duration, "duration", 0, "how long to start new faults (default 2m, 20m with -soak, or with -pipeline until a million rows and 100 faults)")
	flag.IntVar(&o.rate, "rate", 0, "records a second (default 5000, or 200 with -soak)")
	flag.IntVar(&o.minRecordCount, "min-records", 0, "continue after -duration until the brokers have confirmed this many records")
	flag.IntVar(&o.minFaultCount, "min-faults", 0, "continue after -duration until this many faults have been injected")
	profileName := flag.String("profile", shortProfile.Name, "the timeouts: short, or defaults for those of Hark and Kafka")
	typeNames := flag.String("kinds", "", "the groups to run concurrently, of "+strings.Join(names, ",")+" (default all, the last only with -profile defaults)")
	flag.BoolVar(&o.upgrade, "upgrade", false, "begin with a rolling upgrade from the first release")
	faults := flag.String("faults", "", "inject only the faults whose names match this `regexp`")
	flag.IntVar(&o.port, "port", 29092, "the first of the cluster's twelve ports; -pipeline also uses the thirteenth")
	flag.StringVar(&o.version, "version", "4.4.0", "of Kafka")
	flag.BoolVar(&o.soak, "soak", false, "look for growth in heap, goroutines and descriptors")
	flag.StringVar(&o.broker, "broker", "", "with -soak: use this `address` of a single broker from scripts/kafka, and start no cluster")
	flag.BoolVar(&o.limits, "limits", false, "check memory under a backlog, and input that exceeds the limits")
	inputs := flag.String("inputs", "", "with -limits: try only the inputs whose names match this `regexp`")
	flag.BoolVar(&o.ackFirst, "ack-first", false, "have workers acknowledge before they handle, to see the run fail")
	flag.BoolVar(&o.pipeline, "pipeline", false, "check exactly once through an outbox, a transactional listener and an inbox, on a PostgreSQL of its own")
	flag.StringVar(&o.disabledMechanism, "without", "", "with -pipeline: turn off this `mechanism` ("+strings.Join(mechanisms, ", ")+"), to see the run fail")
	flag.BoolVar(&o.keep, "keep", false, "leave the cluster running, and use the one that such a run of the same -profile has left")
	flag.Parse()

	var isKnown bool
	if o.profile, isKnown = findProfile(*profileName); !isKnown {
		return o, fmt.Errorf("-profile: %q is neither %s nor %s", *profileName, shortProfile.Name, defaultsProfile.Name)
	}
	o.seed = cmp.Or(o.seed, 1+rand.Uint64N(1e6))
	o.name = fmt.Sprintf("chaos%06d", rand.N(1_000_000))
	if o.soak {
		o.duration, o.rate = cmp.Or(o.duration, 20*time.Minute), cmp.Or(o.rate, 200)
	}
	availableFaults := slices.Concat(workerFaults, clusterFaults)
	if o.pipeline {
		o.hasTargets = o.duration == 0
		o.duration = cmp.Or(o.duration, 20*time.Minute)
		availableFaults = slices.Concat(pipelineWorkerFaults, listPipelineClusterFaults(), databaseFaults)
	}
	o.duration, o.rate = cmp.Or(o.duration, 2*time.Minute), cmp.Or(o.rate, 5000)
	for _, name := range slices.Compact(slices.Sorted(strings.SplitSeq(cmp.Or(*typeNames, strings.Join(names, ",")), ","))) {
		switch k := findListenerType(listenerTypes, name); {
		case k == nil:
			return o, fmt.Errorf("-kinds: %q is none of %s", name, strings.Join(names, ", "))
		case !k.guarantees.IsTransactional:
			o.listenerTypes = append(o.listenerTypes, k)
		case *typeNames != "" && (o.upgrade || o.limits || o.ackFirst):
			return o, fmt.Errorf("-kinds: %s excludes -upgrade, -limits and -ack-first", name)
		case *typeNames != "" || o.profile.UsesDefaults && !o.ackFirst:
			o.listenerTypes = append(o.listenerTypes, k)
		}
	}
	if o.inputPattern, err = regexp.Compile(*inputs); err != nil {
		return o, fmt.Errorf("-inputs: %w", err)
	}
	if !o.inputPattern.MatchString(backlogName) && !slices.ContainsFunc(limitInputs, func(c limitInput) bool { return o.inputPattern.MatchString(c.name) }) {
		return o, fmt.Errorf("-inputs: no input matches %q", *inputs)
	}
	switch o.faultPattern, err = regexp.Compile(*faults); {
	case err != nil:
		return o, fmt.Errorf("-faults: %w", err)
	case len(o.selectFaults(availableFaults)) == 0:
		return o, fmt.Errorf("-faults: no fault matches %q", *faults)
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case o.rate < 0 || o.duration < 0 || o.minRecordCount < 0 || o.minFaultCount < 0:
		return o, errors.New("-rate, -duration, -min-records and -min-faults must be positive")
	case (o.minRecordCount > 0 || o.minFaultCount > 0) && (o.soak || o.limits || o.pipeline):
		return o, errors.New("-min-records and -min-faults do not apply to -soak, -limits and -pipeline")
	case o.soak && o.limits, o.pipeline && (o.soak || o.limits), o.upgrade && (o.soak || o.limits || o.pipeline):
		return o, errors.New("choose one of -soak, -limits, -pipeline and -upgrade")
	case o.profile.UsesDefaults && (o.soak || o.limits || o.upgrade):
		return o, errors.New("-soak, -limits and -upgrade need -profile short")
	case o.pipeline && (o.ackFirst || *typeNames != ""):
		return o, errors.New("-ack-first and -kinds do not apply to -pipeline")
	case o.disabledMechanism != "" && !o.pipeline:
		return o, errors.New("-without needs -pipeline")
	case o.disabledMechanism != "" && !slices.Contains(mechanisms, o.disabledMechanism):
		return o, fmt.Errorf("-without: %q is none of %s", o.disabledMechanism, strings.Join(mechanisms, ", "))
	case o.broker != "" && !o.soak:
		return o, errors.New("-broker needs -soak: the other modes inject broker faults")
	}
	return o, nil
}

func runChaosTest(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, o.duration+durationMargin*o.profile.recoveryTimeout())
	defer cancel()
	o.logf("seed %d, profile %s, starting the cluster", o.seed, o.profile.Name)
	c, err := openCluster(ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.close(o.name)) }()
	if o.dir, err = os.MkdirTemp("", o.name+"-"); err != nil {
		return err
	}
	o.logf("logs and journals are in %s, and stay there if the run fails", o.dir)
	if o.upgrade {
		if o.firstReleasePath, err = buildFirstRelease(ctx, o.dir); err != nil {
			return err
		}
	}
	switch {
	case o.limits:
		err = checkLimits(ctx, o, c)
	case o.pipeline:
		err = runPipeline(ctx, o, c)
	default:
		err = runUnderLoad(ctx, o, c, o.selectInjector())
	}
	if err != nil {
		return errors.Join(err, c.saveLogs(o.dir))
	}
	return os.RemoveAll(o.dir)
}

// selectInjector returns the function that injects the faults of a run under load.
func (o options) selectInjector() func(*chaosRun, context.Context) error {
	switch {
	case o.soak:
		return (*chaosRun).runSoakTest
	case o.upgrade:
		return (*chaosRun).upgradeWorkers
	}
	return (*chaosRun).injectFaults
}
