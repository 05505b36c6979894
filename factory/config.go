package factory

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hark-go/hark/internal/clientprops"
	"github.com/hark-go/hark/internal/kafka"
	"github.com/hark-go/hark/listener"
)

// Config holds a cluster's connection settings. Only Brokers is required. It is safe
// to print or log: no password, token or key is shown.
type Config struct {
	// Brokers are the host:port bootstrap addresses. One is enough.
	Brokers []string

	// Logger receives Hark's logs and the Kafka client's. If it is nil, warnings and
	// errors go to stderr. [SlogLogger] adapts a *slog.Logger.
	Logger *zap.Logger `json:"-"`

	// ClientID names this program in the brokers' logs and quotas. The default
	// is "hark-" and a UUID.
	ClientID string

	// TLS enables encryption. An empty tls.Config trusts the system's CAs. Set
	// its Certificates for mutual TLS.
	TLS *tls.Config `json:"-"`

	// SASL is the authentication mechanism, such as SASLScram512(user, password).
	SASL SASL

	// Options are further franz-go options for every client, such as kgo.Dialer
	// or kgo.WithHooks. They cannot choose a group or topics to consume.
	Options []kgo.Opt `json:"-"`

	// DeclaredTopics are created, where they are missing, at each start of a listener
	// or a pull consumer, and by [Config.CreateTopics].
	DeclaredTopics []Topic

	// consumerDefaults are set by ConfigFromFile and ConfigFromEnv.
	consumerDefaults clientprops.ConsumerDefaults

	// sockets is set only in the copy that a factory or a registry keeps, so all
	// clients that share it have the same credentials.
	sockets *kafka.SocketPool
}

// withSocketPool returns c with a pool, which is new unless c has one.
func (c Config) withSocketPool() Config {
	if c.sockets == nil {
		c.sockets = new(kafka.SocketPool)
	}
	return c
}

func (c Config) String() string {
	brokers := make([]string, len(c.Brokers))
	for i, broker := range c.Brokers {
		brokers[i] = redactCredentials(broker)
	}
	return fmt.Sprintf("{Brokers:%v ClientID:%q TLS:%t SASL:%v}", brokers, c.ClientID, c.TLS != nil, c.SASL)
}

// Format writes what String returns, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) { fmt.Fprint(f, c.String()) }

func redactCredentials(broker string) string {
	if at := strings.LastIndexByte(broker, '@'); at >= 0 {
		return "..." + broker[at:]
	}
	return broker
}

// ClientOptions returns the franz-go options for a client of this cluster. It makes no
// connection. The error wraps [listener.ErrConfig] and lists every invalid setting.
func (c Config) ClientOptions() ([]kgo.Opt, error) {
	var validationErrors []error
	if len(c.Brokers) == 0 {
		validationErrors = append(validationErrors, errors.New(`no Brokers: give at least one address, such as "localhost:9092"`))
	}
	var seeds []string
	for _, broker := range c.Brokers {
		seed, err := parseBrokerAddress(broker)
		validationErrors = append(validationErrors, err)
		seeds = append(seeds, seed)
	}

	var opts []kgo.Opt
	if c.ClientID != "" {
		opts = append(opts, kgo.ClientID(c.ClientID))
	}
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL.mechanism != nil {
		opts = append(opts, kgo.SASL(c.SASL.mechanism()))
	}
	validationErrors = append(validationErrors, c.SASL.err, validateTopics(c.DeclaredTopics))
	opts = append(opts, c.Options...)
	validationErrors = append(validationErrors, c.validateOptions(opts)...)
	if err := errors.Join(validationErrors...); err != nil {
		return nil, fmt.Errorf("%w: %w", listener.ErrConfig, err)
	}
	return slices.Concat([]kgo.Opt{kgo.SeedBrokers(seeds...)}, opts), nil
}

// parseBrokerAddress returns broker as host:port. The port defaults to 9092.
func parseBrokerAddress(broker string) (string, error) {
	broker = strings.TrimSpace(broker)
	if strings.Contains(broker, "@") {
		return "", fmt.Errorf("broker %q has credentials in its address: put them in SASL", redactCredentials(broker))
	}
	if strings.Contains(broker, "://") {
		return "", fmt.Errorf("broker %q is a URL: give host:port, and choose the protocol with TLS and SASL", broker)
	}
	if strings.Contains(broker, ",") {
		return "", fmt.Errorf("broker %q is a list: give each address as a string of its own", broker)
	}
	host, port, err := net.SplitHostPort(broker)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(broker, "["), "]"), "9092"
	}
	_, parseIPErr := netip.ParseAddr(host)
	if host == "" || parseIPErr != nil && strings.ContainsFunc(host, func(c rune) bool {
		return !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune(".-_", c)
	}) {
		return "", fmt.Errorf("broker %q is not a host:port address", broker)
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", fmt.Errorf("broker %q needs a port from 1 to 65535", broker)
	}
	return net.JoinHostPort(host, port), nil
}

// validateOptions reads opts back from a client whose context is cancelled, so that it
// cannot connect.
func (c Config) validateOptions(opts []kgo.Opt) (validationErrors []error) {
	if slices.Contains(c.Options, nil) {
		return []error{errors.New("an entry of Options is nil")}
	}
	if len(c.Options) == 0 {
		return []error{kgo.ValidateOpts(opts...)}
	}
	cancelledCtx, cancel := context.WithCancel(context.Background())
	cancel()
	cl, err := kgo.NewClient(slices.Concat(opts, []kgo.Opt{kgo.WithContext(cancelledCtx), kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelNone, nil))})...)
	if err != nil {
		return []error{err}
	}
	defer cl.Close()
	if cl.OptValue(kgo.AllowAutoTopicCreation) == true {
		validationErrors = append(validationErrors, errors.New("remove kgo.AllowAutoTopicCreation from Options: it would create mistyped topics"))
	}
	if cl.OptValue(kgo.ConsumerGroup) != "" || cl.OptValue(kgo.ShareGroup) != "" || len(cl.GetConsumeTopics()) > 0 {
		validationErrors = append(validationErrors, errors.New("remove the group and topics from Options: each listener's config names its own"))
	}
	return validationErrors
}

// hasClientOptions reports whether Options has any option other than kgo.Rack,
// which describes the host and not the connection.
func (c Config) hasClientOptions() bool {
	return slices.ContainsFunc(c.Options, func(option kgo.Opt) bool {
		isRack := false
		if option != nil {
			// Inspect fails for an option that is invalid alone, which kgo.Rack never is.
			_ = kafka.InspectOptions([]kgo.Opt{option}, func(cl *kgo.Client) { isRack = cl.OptValue(kgo.Rack) != "" })
		}
		return !isRack
	})
}

func (c Config) resolveLogger() *zap.Logger {
	if c.Logger != nil {
		return c.Logger
	}
	return stderrLogger()
}

var stderrLogger = sync.OnceValue(func() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.WarnLevel)).Named("hark")
})
