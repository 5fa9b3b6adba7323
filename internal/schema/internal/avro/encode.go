package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"

	"github.com/klamm-mq/klamm/internal/schema/internal/jsontree"
	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

type encoder struct {
	out    []byte
	budget limit.Budget
	// inDefault is set within a field's default, in which Java's library ignores unknown keys.
	inDefault bool
}

// Encode appends the binary form of a JSON value. It takes what Decode gives, Avro's own JSON encoding, and bare values for any union.
func (s *Schema) Encode(dst, text []byte) ([]byte, error) {
	v, err := jsontree.Parse(text)
	if err != nil {
		return nil, err
	}
	e := encoder{out: dst, budget: limit.ForBytes(len(text))}
	err = e.value(s.root, v, 0)
	return e.out, err
}

func mismatch(n *node, v *jsontree.Value) error {
	if v.Kind == jsontree.Array || v.Kind == jsontree.Object {
		return fmt.Errorf("an %s is not a valid %s", v.Kind, n.label())
	}
	return fmt.Errorf("%s is not a valid %s", v.Short(), n.label())
}

func (e *encoder) long(n int) { e.out = binary.AppendVarint(e.out, int64(n)) }

func (e *encoder) text(text string) {
	e.long(len(text))
	e.out = append(e.out, text...)
}

func (e *encoder) value(n *node, v *jsontree.Value, depth int) error {
	if depth > limit.Depth {
		return limit.TooDeep()
	}
	if !e.budget.Spend(4 + len(v.Text)) {
		return limit.TooMuchWork()
	}
	switch {
	case n.kind == kindUnion:
		return e.union(n, v, depth)
	case n.kind == kindRecord && v.Kind == jsontree.Object:
		return e.record(n, v, depth+1)
	case n.kind == kindArray && v.Kind == jsontree.Array, n.kind == kindMap && v.Kind == jsontree.Object:
		return e.blocks(n, v, depth+1)
	case e.scalar(n, v):
		return nil
	}
	return mismatch(n, v)
}

// scalar reports whether v fits n. If not, what it has appended is of no use.
func (e *encoder) scalar(n *node, v *jsontree.Value) bool {
	switch n.kind {
	case kindNull:
		return v.Kind == jsontree.Null
	case kindBoolean:
		e.out = append(e.out, 0)
		if v.Text == "true" {
			e.out[len(e.out)-1] = 1
		}
		return v.Kind == jsontree.Bool
	case kindInt, kindLong:
		number, err := strconv.ParseInt(v.Text, 10, 64)
		e.out = binary.AppendVarint(e.out, number)
		return v.Kind == jsontree.Number && err == nil && (n.kind == kindLong || number == int64(int32(number)))
	case kindFloat, kindDouble:
		return e.float(n, v)
	case kindString:
		e.text(v.Text)
		return v.Kind == jsontree.String
	case kindEnum:
		i, ok := n.index[v.Text]
		e.long(i)
		return v.Kind == jsontree.String && ok
	case kindBytes, kindFixed:
		b, ok := e.bytesOf(n, v)
		if n.kind == kindBytes {
			e.long(len(b))
		}
		e.out = append(e.out, b...)
		return ok && (n.kind == kindBytes || len(b) == n.size)
	default:
		return false
	}
}

func (e *encoder) float(n *node, v *jsontree.Value) bool {
	isSpecial := v.Kind == jsontree.String && (e.inDefault || slices.Contains([]string{"NaN", "Infinity", "-Infinity"}, v.Text))
	if v.Kind != jsontree.Number && !isSpecial {
		return false
	}
	if n.kind == kindFloat {
		f, err := strconv.ParseFloat(v.Text, 32)
		e.out = binary.LittleEndian.AppendUint32(e.out, math.Float32bits(float32(f)))
		return err == nil
	}
	f, err := strconv.ParseFloat(v.Text, 64)
	e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(f))
	return err == nil
}

func (e *encoder) bytesOf(n *node, v *jsontree.Value) (b []byte, ok bool) {
	if v.Kind == jsontree.Number && n.precision > 0 && !e.inDefault {
		e.budget.Spend(100 + n.size)
		return decimalBytes(n, v.Text)
	}
	for _, r := range v.Text {
		if r > math.MaxUint8 && !e.inDefault {
			return nil, false
		}
		b = append(b, byte(r))
	}
	return b, v.Kind == jsontree.String
}

// decimalBytes returns the two's complement of the unscaled number. It refuses a number that would have to be rounded.
func decimalBytes(n *node, text string) ([]byte, bool) {
	number, ok := new(big.Rat).SetString(text)
	if !ok || !number.Mul(number, new(big.Rat).SetInt(powerOfTen(n.scale))).IsInt() || number.Num().CmpAbs(powerOfTen(n.precision)) >= 0 {
		return nil, false
	}
	unscaled := number.Num()
	size := unscaled.BitLen()/8 + 1
	if unscaled.Sign() < 0 {
		size = new(big.Int).Not(unscaled).BitLen()/8 + 1
	}
	size = max(size, n.size)
	if size > maxDecimalDigits {
		return nil, false
	}
	if unscaled.Sign() < 0 {
		unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return unscaled.FillBytes(make([]byte, size)), true
}

// union tries the forms in the order that gives back what Decode wrote: bare first if the union is optional, else tagged first.
func (e *encoder) union(n *node, v *jsontree.Value, depth int) error {
	type attempt struct {
		branch int
		value  *jsontree.Value
	}
	var attempts []attempt
	for i := range n.branches {
		attempts = append(attempts, attempt{i, v})
	}
	if v.Kind == jsontree.Object && len(v.Items) == 1 && !e.inDefault {
		if i, tagged := n.index[v.Items[0].Key]; tagged && n.isOptional() {
			attempts = append(attempts, attempt{i, v.Items[0]})
		} else if tagged {
			attempts = []attempt{{i, v.Items[0]}}
		}
	}
	start, reason := len(e.out), errors.New("the value fits no branch of the union")
	for _, a := range attempts {
		e.out = e.out[:start]
		e.long(a.branch)
		err := e.value(n.branches[a.branch], a.value, depth)
		if err == nil || errors.Is(err, limit.ErrTooLarge) {
			return err
		}
		e.budget.Spend(20)
		if len(attempts) == 1 || n.isOptional() && n.branches[a.branch].kind != kindNull {
			reason = err
		}
	}
	return reason
}

func (e *encoder) record(n *node, v *jsontree.Value, depth int) error {
	e.budget.Spend(len(v.Items))
	for _, member := range v.Items {
		if _, known := n.index[member.Key]; !known && !e.inDefault {
			return fmt.Errorf("%s has no field %q", n.name, limit.Short(member.Key))
		}
	}
	for i := range n.fields {
		f, err := &n.fields[i], error(nil)
		if member := v.Get(f.name); member != nil {
			err = e.value(f.typ, member, depth)
		} else {
			err = e.defaultOf(f, depth)
		}
		if err != nil {
			return limit.InField(f.name, err)
		}
	}
	return nil
}

func (e *encoder) defaultOf(f *field, depth int) error {
	if f.defaultValue == nil {
		return errors.New("it is missing, and has no default")
	}
	outer := e.inDefault
	e.inDefault = true
	err := e.value(f.typ, f.defaultValue, depth)
	e.inDefault = outer
	return err
}

func (e *encoder) blocks(n *node, v *jsontree.Value, depth int) error {
	if len(v.Items) > 0 {
		e.long(len(v.Items))
	}
	for _, item := range v.Items {
		if n.kind == kindMap {
			e.budget.Spend(len(item.Key))
			e.text(item.Key)
		}
		if err := e.value(n.element, item, depth); err != nil {
			return err
		}
	}
	e.long(0)
	return nil
}
