package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/broker"
)

func newReadyCommand() *cobra.Command {
	var addr string
	cmd := &cobra.Command{
		Use:     "ready",
		Short:   "Exit with 0 if a broker is ready",
		Long:    "Ask a broker's /readyz, and exit with 0 if it is ready. This is the health check for an image without curl.",
		Example: "  klamm ready\n  klamm ready --http 127.0.0.1:8093",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The default transport would go through HTTP_PROXY, so the client gets its own.
			client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{}}
			resp, err := client.Get("http://" + addr + "/readyz")
			if err != nil {
				return err
			}
			defer resp.Body.Close()

			if resp.StatusCode != http.StatusOK {
				reason, _ := io.ReadAll(io.LimitReader(resp.Body, 512))
				return fmt.Errorf("not ready: %q", bytes.TrimSpace(reason))
			}
			fmt.Fprintln(cmd.OutOrStdout(), "ready")
			return nil
		},
	}
	cmd.Flags().StringVar(&addr, "http", broker.DefaultHTTP, "the broker's HTTP address, as `HOST:PORT`")
	return cmd
}
