package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/broker"
)

func newServeCommand() *cobra.Command {
	var (
		cfg      broker.Config
		settings []string
		level    string
	)

	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM, SIGHUP or Ctrl-C.

Settings have Kafka's names. Flags win over the environment (KLAMM_NUM_PARTITIONS
or KAFKA_NUM_PARTITIONS is num.partitions), and the environment wins over the file.`,
		Example: `  klamm serve
  klamm serve --data /var/lib/klamm --set num.partitions=6
  klamm serve --node-id 1 --peers 1@127.0.0.1:9093,2@127.0.0.1:9193,3@127.0.0.1:9293`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			cfg.Settings, err = parseSettings(settings)
			if err != nil {
				return err
			}
			// Config.NodeID takes 0 for "not given", so node 0 can only be named by the setting.
			if cmd.Flags().Changed("node-id") {
				cfg.Settings["node.id"] = strconv.Itoa(int(cfg.NodeID))
			}

			cfg.Logger, err = newLogger(level)
			if err != nil {
				return err
			}
			cfg.Environ = os.Environ()
			fitMemoryLimit(memlimit.FromCgroup, cfg.Logger)
			return serve(cfg)
		},
	}

	// The defaults are only in the help, so that a flag left out yields to the settings.
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&cfg.DataDir, "data", "", "the `DIR` that holds everything stored (default ./data)")
	flags.StringVar(&cfg.Listen, "listen", "", "the `HOST:PORT` for Kafka clients (default "+broker.DefaultListen+")")
	flags.StringVar(&cfg.Advertise, "advertise", "", "the `HOST:PORT` given to clients (default: worked out)")
	flags.StringVar(&cfg.HTTP, "http", "", "the `HOST:PORT` for HTTP, or off (default "+broker.DefaultHTTP+")")
	flags.StringVar(&cfg.Registry, "registry", "", "the `HOST:PORT` for the schema registry, such as 127.0.0.1:8081 (default off)")
	flags.Int32Var(&cfg.NodeID, "node-id", 0, "this node's `ID` in the cluster (default 1)")
	flags.StringVar(&cfg.Peers, "peers", "", "the first voters, as `ID@HOST:PORT,...`; a node that is not listed joins through them")
	flags.StringVar(&cfg.PeerListen, "peer-listen", "", "the `HOST:PORT` for other brokers (default: this node's entry in --peers)")
	flags.StringVar(&cfg.File, "config", "", "a Kafka server.properties `FILE`")
	flags.StringArrayVar(&settings, "set", nil, "any setting, as `KEY=VALUE`; repeatable")
	flags.StringVar(&level, "log-level", "info", "the least `LEVEL` to log: debug, info, warn or error")
	return cmd
}

func parseSettings(pairs []string) (map[string]string, error) {
	settings := make(map[string]string)
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--set %q: want KEY=VALUE, such as num.partitions=6", pair)
		}
		settings[key] = value
	}
	return settings, nil
}

// newLogger writes to standard error: lines for people on a terminal, and JSON anywhere else.
func newLogger(levelName string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if err != nil || level == zerolog.NoLevel {
		return zerolog.Nop(), fmt.Errorf("--log-level %q: want debug, info, warn or error", levelName)
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	var out io.Writer = os.Stderr
	if isatty.IsTerminal(os.Stderr.Fd()) {
		out = zerolog.ConsoleWriter{Out: os.Stderr, TimeFormat: time.TimeOnly}
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger(), nil
}

// serve runs a broker until it fails or a signal stops it.
func serve(cfg broker.Config) error {
	// The signals are caught before the start, so that one that arrives during a long recovery still leads to a clean stop.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	if !signal.Ignored(syscall.SIGHUP) { // Notify would undo nohup.
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Ignore(syscall.SIGPIPE) // The reader of the log may end first, as when a terminal closes.

	notify(cfg.Logger, "STATUS=Recovering the logs")
	b, err := broker.Start(cfg)
	if err != nil {
		return err
	}
	go notifyWhenReady(cfg.Logger, b)
	select {
	case err := <-b.Failed():
		return err
	case <-signals:
	}

	signal.Ignore(syscall.SIGHUP) // A terminal that closes sends it more than once.
	// A second signal ends the wait of controlled.shutdown.wait.ms. Once there is no wait, a signal ends the process at once.
	patience, stopCatching := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	signal.Stop(signals)
	cfg.Logger.Info().Msg("stopping")
	b.AwaitSafeStop(patience)
	stopCatching()

	closeErr := b.Close()
	select {
	case err := <-b.Failed():
		return err
	default:
	}
	if closeErr != nil {
		return closeErr
	}
	cfg.Logger.Info().Msg("stopped")
	return nil
}
