package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/text/encoding/unicode"
)

func utf16(t *testing.T, text string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	return encoded
}

func TestProduceReadsTextAsItIsSavedAndLeavesBytesAlone(t *testing.T) {
	const mark = "\xef\xbb\xbf"
	for _, c := range []struct {
		flags       produceFlags
		json        bool
		input, want string
	}{
		{produceFlags{separator: ":"}, false, mark + "k:v\r\n\r\nl:w\r\n \r\n", "k=v;l=w;"},
		{produceFlags{separator: "\t"}, false, "\t\n\n", "=;"},
		{produceFlags{}, false, utf16(t, "é\r\n\r\nb"), "=é;=;=b;"},
		{produceFlags{}, false, "\xfe\xff\x00a\x00\n", "=a;"},
		{produceFlags{}, false, "\xff\x00\xe9\n", "=\xff\x00\xe9;"},
		{produceFlags{}, false, "a\rb\r", "refused"},
		{produceFlags{}, false, "\xff\xfe\x00\x00a\x00\x00\x00\n\x00\x00\x00", "refused"},
		{produceFlags{}, false, "a\nb\rc\r", "=a;=b\rc;"},
		{produceFlags{hasText: true}, false, "\xff\xfea\n", "=\xff\xfea;"},
		{produceFlags{}, true, utf16(t, `{"key":"k","value":"é"}`+"\r\n"), "k=é;"},
		{produceFlags{whole: true}, true, mark + `{"value":"v"}`, "=v;"},
		{produceFlags{whole: true}, false, utf16(t, "a"), "=\xff\xfea\x00;"},
		{produceFlags{whole: true}, false, "", "=;"},
		{produceFlags{delimiter: "\x00"}, false, "\xff\xfea\x00b", "=\xff\xfea;=b;"},
		{produceFlags{delimiter: ","}, false, mark + "a,b", "=a;=b;"},
		{produceFlags{delimiter: ","}, false, utf16(t, "a,b"), "refused"},
		{produceFlags{delimiter: ",", hasText: true, text: true}, false, utf16(t, "a,b"), "=a;=b;"},
	} {
		var got strings.Builder
		err := c.flags.eachRecord(iotest.OneByteReader(strings.NewReader(c.input)), c.json, acceptAll, func(r *kgo.Record) bool {
			fmt.Fprintf(&got, "%s=%s;", r.Key, r.Value)
			return true
		})
		if err != nil {
			got.WriteString("refused")
		}
		if got.String() != c.want {
			t.Errorf("%q with %+v gives %q, %v; want %q", c.input, c.flags, &got, err, c.want)
		}
	}
}

// waitingReader stands for a pipe that has nothing more yet.
type waitingReader struct{ t *testing.T }

func (r waitingReader) Read([]byte) (int, error) {
	r.t.Error("produce waits for more input before it sends a whole line")
	return 0, errors.New("no more input")
}

func TestProduceSendsAShortFirstLineAtOnce(t *testing.T) {
	in := io.MultiReader(strings.NewReader("a\n"), waitingReader{t})
	must(t, produceFlags{}.eachRecord(in, false, acceptAll, func(*kgo.Record) bool { return false }))
}

func TestProduceSendsWhateverTheBrokerTakes(t *testing.T) {
	nobody, _ := startShell(t, settings("listeners=SASL_PLAINTEXT://127.0.0.1:0", "initial.user.name=admin", "initial.user.password=secret",
		"super.users=User:admin", "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"message.max.bytes=32768")...)
	admin, writer := nobody.with("KLAMM_USER=admin", "KLAMM_PASSWORD=secret"), nobody.with("KLAMM_USER=writer", "KLAMM_PASSWORD=pässword")
	admin.fed(utf16(t, "pässword\r\n")).ok("user create writer")
	admin.ok("acl create --principal writer --allow write --topic *")

	admin.fed("pear \n").remarks("user create spaced", "Created", "white space")
	admin.fed("a\n\nb\n\n \n").remarks("produce blank", "", "ends in 2 blank lines")

	lines, large := strings.Repeat("0123456789\n", 20_000), strings.Repeat("x", 1200_000)
	admin.ok("produce unused")
	admin.fails("topic describe unused", "there is no topic")
	admin.fed(lines).ok("produce created")
	writer.fed(lines).ok("produce created")
	admin.prints("consume created -e", lines+lines)

	admin.fed("a\n"+large+"\nb\n").fails("produce packed", "record 2", "1 record acknowledged")
	admin.fed(large + "\nb\n").ok("produce packed -z zstd")
	admin.prints(`consume packed -e -f %V\n`, "1\n1200000\n1\n")
	admin.ok("topic create roomy --set max.message.bytes=2000000")
	writer.fed("a\n" + large + "\nbb\n").ok("produce roomy")
	admin.prints(`consume roomy -e -f %V\n`, "1\n1200000\n2\n")
}

func TestPEMFilesAsWindowsSavesThem(t *testing.T) {
	_, withKey := selfSigned(t)
	text, err := os.ReadFile(withKey)
	must(t, err)
	must(t, os.WriteFile(withKey, []byte(utf16(t, strings.ReplaceAll(string(text), "\n", "\r\n"))), 0o600))
	values, err := connectionFlags{ca: withKey, cert: withKey}.settings(nil, func(string) string { return "" })
	must(t, err)
	config, err := new(app).newClientConfig(values, "")
	must(t, err)
	if name := config.TLS.Certificates[0].Leaf.Subject.CommonName; name != "test" {
		t.Errorf("the certificate is %q's", name)
	}
}

func acceptAll(*kgo.Record) error { return nil }
