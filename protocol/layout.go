package protocol

import (
	"bytes"
	"reflect"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// layout is the wire form of a value: enough to step over it. kmsg publishes no schemas, so layouts are learnt from
// its encoder, by changing one field at a time and seeing what that does to the bytes.
type layout struct {
	form  form
	size  int      // of a fixed value
	parts []layout // a struct's untagged fields, or the one item of a list or an optional
}

type form int8

const (
	absentForm form = iota // not in this version, or tagged
	fixedForm
	stringForm
	bytesForm
	listForm
	structForm
	optionalForm // a byte, and a struct unless that is -1
)

type requestLayout struct {
	flexible bool
	body     layout
}

// requestLayouts is by key and version.
var requestLayouts = sync.OnceValue(func() [][]requestLayout {
	all := make([][]requestLayout, kmsg.MaxKey+1)
	for key := range all {
		req := kmsg.RequestForKey(int16(key))
		for version := int16(0); req != nil && version <= req.MaxVersion(); version++ {
			req.SetVersion(version)
			all[key] = append(all[key], requestLayout{req.IsFlexible(), prober{req}.structure(reflect.ValueOf(req).Elem())})
		}
	}
	return all
})

// prober changes parts of one request, and puts them back.
type prober struct{ req kmsg.Request }

func (p prober) encoded() []byte { return p.req.AppendTo(nil) }

func (p prober) structure(v reflect.Value) layout {
	l := layout{form: structForm}
	for field, value := range v.Fields() {
		if field.Name == "UnknownTags" || field.Name == "Version" && v.Addr().Interface() == any(p.req) {
			continue
		}
		if part := p.value(value); part.form != absentForm {
			l.parts = append(l.parts, part)
		}
	}
	return l
}

// value relies on a tagged field being left out while it has its default: a change then adds its tag and size.
func (p prober) value(v reflect.Value) layout {
	original := reflect.ValueOf(v.Interface())
	defer v.Set(original)
	before := p.encoded()
	ifGrownBy := func(n int, l layout) layout {
		if after := p.encoded(); len(after) != len(before)+n || bytes.Equal(after, before) {
			return layout{}
		}
		return l
	}
	switch pointer := v.Addr().Interface().(type) {
	case *string:
		*pointer += "x"
		return ifGrownBy(1, layout{form: stringForm})
	case **string:
		*pointer = new("x")
		return ifGrownBy(1, layout{form: stringForm})
	case *[]byte:
		*pointer = []byte{1}
		return ifGrownBy(1, layout{form: bytesForm})
	}
	switch v.Kind() {
	case reflect.Struct:
		if l := p.structure(v); l.parts != nil {
			return l
		}
		return layout{}
	case reflect.Pointer:
		if v.Set(newDefault(v.Type().Elem())); bytes.Equal(p.encoded(), before) {
			return layout{}
		}
		return layout{form: optionalForm, parts: []layout{p.structure(v.Elem())}}
	case reflect.Slice:
		return p.list(v, len(before))
	default:
		alter(v)
		return ifGrownBy(0, layout{form: fixedForm, size: int(v.Type().Size())})
	}
}

func (p prober) list(v reflect.Value, emptySize int) layout {
	grow := func() int {
		v.Set(reflect.Append(v, newDefault(v.Type().Elem()).Elem()))
		return len(p.encoded())
	}
	if one, two := grow(), grow(); one == emptySize || two-one != one-emptySize {
		return layout{}
	}
	if item := v.Index(0); item.Kind() == reflect.Struct {
		return layout{form: listForm, parts: []layout{p.structure(item)}}
	}
	return layout{form: listForm, parts: []layout{p.value(v.Index(0))}}
}

func newDefault(t reflect.Type) reflect.Value {
	v := reflect.New(t)
	if d, ok := v.Interface().(interface{ Default() }); ok {
		d.Default()
	}
	return v
}

// alter changes a value of fixed size.
func alter(v reflect.Value) {
	switch {
	case v.CanInt():
		v.SetInt(v.Int() ^ 1)
	case v.CanUint():
		v.SetUint(v.Uint() ^ 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	case v.Kind() == reflect.Bool:
		v.SetBool(!v.Bool())
	default:
		alter(v.Index(0))
	}
}
