package security

import (
	"encoding/binary"
	"net"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm-mq/klamm/broker/brokertest"
)

// populate gives every list one item, and names the topic, group or transaction "t" throughout.
func populate(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString("t")
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		populate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		populate(v.Index(0))
	case reflect.Struct:
		if d, ok := v.Addr().Interface().(interface{ Default() }); ok {
			d.Default()
		}
		for _, field := range v.Fields() {
			populate(field)
		}
	default:
	}
}

// FuzzRequests looks for a request that makes a handler panic or stops the broker. An input is a frame without its size.
func FuzzRequests(f *testing.F) {
	addr := brokertest.Start(f, brokertest.Set("max.partitions", "50"), brokertest.Set("offsets.topic.num.partitions", "1"),
		brokertest.Set("transaction.state.log.num.partitions", "1")).Addr()
	watcher := must(kgo.NewClient(kgo.SeedBrokers(addr)))
	f.Cleanup(watcher.Close)
	for kind := range int8(2) {
		must((&kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKeys: []string{"t"}}).RequestWith(f.Context(), watcher))
	}
	kversion.Stable().EachMaxKeyVersion(func(key, newest int16) {
		req := kmsg.RequestForKey(key)
		populate(reflect.ValueOf(req).Elem())
		for _, version := range []int16{newest / 2, newest} {
			req.SetVersion(version)
			f.Add(frame(req)[4:])
		}
	})
	f.Fuzz(func(t *testing.T, body []byte) {
		w := dial(t, addr)
		check(t, w.Conn.(*net.TCPConn).SetLinger(0)) // or the ports would run out
		// Any outcome will do, and a request may rightly wait for long.
		_ = w.SetDeadline(time.Now().Add(50 * time.Millisecond))
		_, _ = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
		_, _ = w.Read(make([]byte, 1))
		check(t, watcher.Ping(bounded(t)))
	})
}
