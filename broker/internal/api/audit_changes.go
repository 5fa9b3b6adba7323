package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/rs/zerolog"

	"github.com/klamm-mq/klamm/broker/internal/audit"
	"github.com/klamm-mq/klamm/broker/internal/auth"
	"github.com/klamm-mq/klamm/internal/ocsf"
)

const (
	// auditLevel is above every level, so that a program which embeds the broker cannot silence the audit log along with zerolog.
	auditLevel = zerolog.Level(math.MaxInt8)
	// codeField has the error code of a line that is written for the audit log.
	codeField = "error_code"

	// An event takes further lines until its details have maxDetailsBytes. The other two bound each value of a line.
	maxDetailsBytes = 16 << 10
	maxDetailText   = 1024
	maxDetailItems  = 100
)

// auditChanges turns the lines that write gives the change log into events, and returns how many lines there were. Each API thus
// says in one place what its changes are, and which of their values are secret.
func (h *Handlers) auditChanges(base audit.Event, write func(changeLog)) int {
	lines := &changeLines{log: h.Audit, base: base}
	logger := zerolog.New(lines)
	write(changeLog{start: func() *zerolog.Event { return logger.WithLevel(auditLevel) }, forAudit: true})
	lines.flush()
	return lines.count
}

// changeLines receives one request's lines. Those that follow each other and differ only in their details, such as the lines for the
// partitions of a topic, make one event.
type changeLines struct {
	log   *audit.Log
	base  audit.Event
	count int
	// pending is the last line's event, and details has the JSON objects that it has gathered, with commas between them.
	pending audit.Event
	details []byte
}

// Write takes one line of JSON from zerolog.
func (l *changeLines) Write(line []byte) (int, error) {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil {
		return 0, err
	}

	e := l.eventOf(fields)
	if e != l.pending || len(l.details) >= maxDetailsBytes {
		l.flush()
	}
	l.pending = e
	l.count++
	maps.DeleteFunc(fields, func(_ string, value any) bool {
		list, isList := value.([]any)
		return isList && len(list) == 0
	})
	if len(fields) == 0 {
		return len(line), nil
	}

	detail, err := json.Marshal(shortenDetail(fields))
	if len(l.details) > 0 {
		l.details = append(l.details, ',')
	}
	l.details = append(l.details, detail...)
	return len(line), err
}

func (l *changeLines) flush() {
	if l.pending.Type == "" {
		return
	}
	if len(l.details) > 0 {
		l.pending.Details = "[" + string(l.details) + "]"
	}
	l.log.Record(l.pending)
	l.pending, l.details = audit.Event{}, nil
}

// eventOf takes out of fields all that an event has a place for.
func (l *changeLines) eventOf(fields map[string]any) audit.Event {
	take := func(name string) (string, bool) {
		value, found := fields[name]
		delete(fields, name)
		return fmt.Sprint(value), found
	}

	e := l.base
	number, _ := fields[codeField].(json.Number)
	code, _ := number.Int64() // A line without a code is that of a change that was made.
	e.SetCode(int16(code))
	if message, found := take(zerolog.MessageFieldName); found && e.Status != ocsf.StatusFailure {
		e.Message = message
	}
	delete(fields, codeField)
	delete(fields, zerolog.LevelFieldName)

	resources := e.Resources[:0]
	if kafkaType, found := take("resource_type"); found {
		name, _ := take("resource")
		resources = append(resources, typedResource(kafkaType, name))
	}
	for _, kind := range []string{"mirror", "subject", "group", "topic", "principal", "broker", "feature", "entity", "plan"} {
		if len(resources) == len(e.Resources) {
			break
		}
		if name, found := take(kind); found && kind == "principal" {
			resources = append(resources, audit.Resource{Type: "user", Name: strings.TrimPrefix(name, auth.UserPrefix)})
		} else if found {
			resources = append(resources, audit.Resource{Type: kind, Name: name})
		}
	}
	if len(resources) == 0 {
		e.Resources[0] = AuditResource(auth.Cluster())
	}
	return e
}

// shortenDetail bounds the texts and lists in a decoded JSON value, in place.
func shortenDetail(value any) any {
	switch v := value.(type) {
	case string:
		return audit.Shorten(v, maxDetailText)
	case map[string]any:
		for name, field := range v {
			v[name] = shortenDetail(field)
		}
	case []any:
		if more := len(v) - maxDetailItems; more > 0 {
			v = append(v[:maxDetailItems], fmt.Sprintf("and %d more", more))
		}
		for i := range v {
			v[i] = shortenDetail(v[i])
		}
		return v
	}
	return value
}
