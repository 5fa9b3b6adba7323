package protocol

import (
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// MaxFixedRequestSize limits requests that hold a few strings and no list.
	MaxFixedRequestSize = 128 << 10
	// MaxListRequestSize limits all other requests but Produce. A Fetch for 50,000
	// partitions takes under 3 MiB. It cannot be much higher, because kmsg
	// allocates up to 100 bytes for each byte of a hostile request.
	MaxListRequestSize = 4 << 20
	// MaxDecodedSize limits the memory that a decoded request may keep.
	MaxDecodedSize = 32 << 20
	// MaxProducePartitions limits the topics, and the partitions, of one Produce.
	MaxProducePartitions = 100_000
	// MaxStringLen is Kafka's limit. Flexible versions can carry a longer string,
	// which no reply of an older version could then hold.
	MaxStringLen = math.MaxInt16
)

// MaxRequestSize returns the largest frame that a client may send for an API,
// given socket.request.max.bytes.
func MaxRequestSize(key int16, socketRequestMaxBytes int) int {
	switch kmsg.Key(key) {
	case kmsg.Produce:
		return socketRequestMaxBytes
	case kmsg.ApiVersions, kmsg.Heartbeat, kmsg.InitProducerID, kmsg.AddOffsetsToTxn, kmsg.EndTxn,
		kmsg.DescribeCluster, kmsg.ListGroups, kmsg.SASLHandshake, kmsg.SASLAuthenticate:
		return min(socketRequestMaxBytes, MaxFixedRequestSize)
	default:
		return min(socketRequestMaxBytes, MaxListRequestSize)
	}
}

var errLongString = fmt.Errorf("a string is longer than %d bytes", MaxStringLen)

// checkDecoded enforces MaxStringLen and MaxDecodedSize on any kmsg request.
func checkDecoded(req kmsg.Request) error {
	size, err := heldBy(reflect.ValueOf(req))
	if err == nil && size > MaxDecodedSize {
		return errors.New("the request lists too many items")
	}
	return err
}

// heldBy estimates the memory that v points to. Bytes alias the frame, and are free.
func heldBy(v reflect.Value) (size int, err error) {
	const mapSize, mapEntrySize = 320, 64
	var parts int
	var part func(reflect.Value, int) reflect.Value
	switch v.Kind() {
	case reflect.String:
		if v.Len() > MaxStringLen {
			return 0, errLongString
		}
		return v.Len(), nil
	case reflect.Map:
		return min(v.Len(), 1)*mapSize + v.Len()*mapEntrySize, nil
	case reflect.Pointer:
		if v.IsNil() {
			return 0, nil
		}
		size, err = heldBy(v.Elem())
		return size + int(v.Type().Elem().Size()), err
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return 0, nil
		}
		size, parts, part = v.Len()*int(v.Type().Elem().Size()), v.Len(), reflect.Value.Index
	case reflect.Struct:
		parts, part = v.NumField(), reflect.Value.Field
	default:
	}
	for i := 0; i < parts && size <= MaxDecodedSize; i++ {
		held, err := heldBy(part(v, i))
		if err != nil {
			return 0, err
		}
		size += held
	}
	return size, nil
}
