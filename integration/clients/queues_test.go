//go:build clients

package clients

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm-mq/klamm/integration/kafka"
	"github.com/klamm-mq/klamm/integration/process"
)

// jobsMain stands before the page's class, so that Java runs it. Its jobs fail until a file exists.
const jobsMain = `
class Main {
  public static void main(String[] args) {
    Jobs.work(args[0], job -> {
      boolean mended = new java.io.File(args[1]).exists();
      System.out.println((mended || job.startsWith("fine") ? "done " : "failed ") + job.substring(0, job.indexOf(' ')));
      if (!mended && job.startsWith("bad")) throw new IllegalArgumentException();
      if (!mended && job.startsWith("failing")) throw new IllegalStateException();
    });
  }
}
`

// The commands and the Java class are those of docs/queues.md. The jobs fill one batch that is large enough to go out in excerpts.
func TestQueueExample(t *testing.T) {
	t.Parallel()
	c := connect(t, process.Start(t, process.Options{}))
	page, err := os.ReadFile("../../docs/queues.md")
	must(t, err)
	block := func(language string, number int) string {
		text, _, _ := strings.Cut(strings.Split(string(page), "```"+language+"\n")[number], "```")
		return text
	}
	binary, err := process.Binary()
	must(t, err)
	runBlock := func(number int) {
		for line := range strings.Lines(strings.ReplaceAll(block("sh", number), "\\\n", "")) {
			run(t, "klamm", append([]string{binary}, append(strings.Fields(line)[1:], "--brokers", c.Bootstrap())...))
		}
	}

	runBlock(1)
	producer := c.newClient(kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	for _, job := range []string{"fine", "bad", "failing"} {
		producer.Produce(t.Context(), &kgo.Record{Topic: "jobs", Value: []byte(job + strings.Repeat(" ", 4000))}, nil)
	}
	must(t, producer.Flush(t.Context()))

	dir := t.TempDir()
	source, mended := filepath.Join(dir, "Main.java"), filepath.Join(dir, "mended")
	imports, class, _ := strings.Cut(block("java", 1), "\n\n")
	must(t, os.WriteFile(source, []byte(imports+jobsMain+class), 0o600))
	home, err := kafka.JavaHome()
	must(t, err)
	command := append([]string{filepath.Join(home, "bin", "java")}, kafka.QuickFlags()...)
	worker := start(t, "worker", append(command, "-cp", install(t, "java")+"/jars/*", source, c.Bootstrap(), mended))

	attempts := []string{"bad", "failing", "failing", "failing"}
	eventually(t, func() error { return same(tagged(worker.lines(), "failed"), attempts) }, worker)
	eventually(t, func() error {
		job := func(r *kgo.Record) string { return strings.TrimSpace(value(r)) }
		return same(each(c.records("dlq.jobs"), job), []string{"bad", "failing"})
	}, worker)
	must(t, os.WriteFile(mended, nil, 0o600))
	runBlock(2)
	eventually(t, func() error { return same(tagged(worker.lines(), "done"), []string{"fine", "bad", "failing"}) }, worker)
}
