package avro

import (
	"encoding/binary"
	"math"
	"math/big"
	"strconv"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

type decoder struct {
	reader
	out []byte
}

// Decode returns a payload in Avro's JSON encoding, with two changes for people's sake: a union that leaves no doubt about its branch
// holds the bare value, and a decimal is a number. The budget pays for each byte of JSON.
func (s *Schema) Decode(payload []byte, budget *limit.Budget) ([]byte, error) {
	d := decoder{reader: reader{data: payload, budget: min(*budget, limit.DecodedBytes)}, out: make([]byte, 0, 2*len(payload))}
	err := d.value(s.root, 0)
	budget.Spend(len(d.out))
	if err != nil {
		return nil, err
	}
	return d.out, d.end()
}

// isOptional reports whether a union has at most one branch besides null.
func (n *node) isOptional() bool {
	_, hasNull := n.index["null"]
	return len(n.branches) == 1 || len(n.branches) == 2 && hasNull
}

func (d *decoder) value(n *node, depth int) error {
	if depth > limit.Depth {
		return limit.TooDeep()
	}
	if len(d.out) > int(d.budget) {
		return limit.Exceeded("the value becomes more than %d bytes of JSON", max(d.budget, 0))
	}
	switch n.kind {
	case kindUnion:
		return d.union(n, depth)
	case kindRecord:
		return d.record(n, depth+1)
	case kindArray, kindMap:
		return d.blocks(n, depth+1)
	}
	return d.scalar(n)
}

func (d *decoder) scalar(n *node) error {
	start := d.at
	if err := d.skip(n, 0); err != nil {
		return err
	}
	raw := d.data[start:d.at]
	number, prefix := binary.Varint(raw)
	switch n.kind {
	case kindBoolean:
		d.out = strconv.AppendBool(d.out, raw[0] == 1)
	case kindInt, kindLong:
		d.out = strconv.AppendInt(d.out, number, 10)
	case kindFloat:
		d.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(raw))), 32)
	case kindDouble:
		d.float(math.Float64frombits(binary.LittleEndian.Uint64(raw)), 64)
	case kindString:
		d.out = jsontree.AppendString(d.out, raw[prefix:])
	case kindBytes:
		d.binary(n, raw[prefix:])
	case kindFixed:
		d.binary(n, raw)
	case kindEnum:
		d.out = jsontree.AppendString(d.out, n.symbols[number])
	default:
		d.out = append(d.out, "null"...)
	}
	return nil
}

func (d *decoder) float(f float64, bits int) {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		d.out = append(d.out, `"NaN"`...)
	case math.IsInf(f, 1):
		d.out = append(d.out, `"Infinity"`...)
	case math.IsInf(f, -1):
		d.out = append(d.out, `"-Infinity"`...)
	case size >= 1e21 || size < 1e-6:
		d.out = strconv.AppendFloat(d.out, f, 'g', -1, bits)
	default:
		d.out = strconv.AppendFloat(d.out, f, 'f', -1, bits)
	}
}

// binary writes a decimal as a number, and other bytes as a string with one character for each.
func (d *decoder) binary(n *node, b []byte) {
	if n.precision > 0 && len(b) > 0 && len(b) <= maxDecimalDigits/3 {
		unscaled := new(big.Int).SetBytes(b)
		if b[0] >= 0x80 {
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
		}
		d.out = append(d.out, new(big.Rat).SetFrac(unscaled, powerOfTen(n.scale)).FloatString(n.scale)...)
		return
	}
	characters := make([]rune, len(b))
	for i, c := range b {
		characters[i] = rune(c)
	}
	d.out = jsontree.AppendString(d.out, string(characters))
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

func (d *decoder) union(n *node, depth int) error {
	i, err := d.choice(len(n.branches), "branch")
	if err != nil {
		return err
	}
	branch := n.branches[i]
	if branch.kind == kindNull || n.isOptional() {
		return d.value(branch, depth)
	}
	d.out = append(jsontree.AppendString(append(d.out, '{'), branch.label()), ':')
	err = d.value(branch, depth)
	d.out = append(d.out, '}')
	return err
}

func (d *decoder) record(n *node, depth int) error {
	d.out = append(d.out, '{')
	for i := range n.fields {
		f := &n.fields[i]
		if i > 0 {
			d.out = append(d.out, ',')
		}
		d.out = append(jsontree.AppendString(d.out, f.name), ':')
		if err := d.value(f.typ, depth); err != nil {
			return limit.InField(f.name, err)
		}
	}
	d.out = append(d.out, '}')
	return nil
}

func (d *decoder) blocks(n *node, depth int) error {
	brackets := "[]"
	if n.kind == kindMap {
		brackets = "{}"
	}
	d.out = append(d.out, brackets[0])
	for start := len(d.out); ; {
		count, end, err := d.block()
		if count == 0 || err != nil {
			d.out = append(d.out, brackets[1])
			return err
		}
		for range count {
			if len(d.out) > start {
				d.out = append(d.out, ',')
			}
			if n.kind == kindMap {
				key, err := d.bytes(kindString)
				if err != nil {
					return err
				}
				d.out = append(jsontree.AppendString(d.out, key), ':')
			}
			if err := d.value(n.element, depth); err != nil {
				return err
			}
		}
		if err := d.endBlock(end); err != nil {
			return err
		}
	}
}
