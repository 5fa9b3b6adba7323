package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/cli"
)

func allCommands(t *testing.T) *cobra.Command {
	root := newRootCommand()
	if cli.Run(t.Context(), root, cli.Env{Out: io.Discard, Err: io.Discard}, []string{"--help"}) != 0 {
		t.Fatal("--help failed")
	}
	return root
}

// checkCommandLines parses each klamm command in text, and runs none.
func checkCommandLines(t *testing.T, text string) {
	text = strings.ReplaceAll(text, "\\\n", "")
	commandLine := regexp.MustCompile(`(?m)(?:^\s*|\| |until |^\$ |=\.\.\. )(?:bin/)?klamm ([^|<>;#\n]*)`)
	for _, match := range commandLine.FindAllStringSubmatch(text, -1) {
		cmd, args, err := allCommands(t).Find(regexp.MustCompile(`'[^']*'|\S+`).FindAllString(match[1], -1))
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		if err == nil {
			err = errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		}
		onlyGroupsOthers := cmd.HasSubCommands() && cmd.Flags().Lookup("brokers") == nil
		if err != nil || onlyGroupsOthers {
			t.Errorf("klamm %s is not a command: %v", match[1], err)
		}
	}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for queue := []*cobra.Command{allCommands(t)}; len(queue) > 0; queue = queue[1:] {
		// These two are cobra's own, and have their instructions in their text.
		if cmd := queue[0]; cmd.Name() != "help" && cmd.Name() != "completion" {
			if !strings.Contains(cmd.Example, cmd.CommandPath()) {
				t.Errorf("%s has no example", cmd.CommandPath())
			}
			checkCommandLines(t, cmd.Example)
			queue = append(queue, cmd.Commands()...)
		}
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	examples := regexp.MustCompile("(?s)```(?:sh|console)\n(.*?)```")
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			for _, example := range examples.FindAllStringSubmatch(string(text), -1) {
				checkCommandLines(t, example[1])
			}
		})
	}
}
