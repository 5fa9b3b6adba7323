package protobuf

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

type (
	messageProto = descriptorpb.DescriptorProto
	fieldProto   = descriptorpb.FieldDescriptorProto
)

// style says how a file is printed.
type style struct {
	mapSyntax bool // writes map<K, V> in place of a message of entries
	sorted    bool
	types     *dynamicpb.Types // defines the custom options of a linked file
}

// printer writes a descriptor, linked or not, in the layout of Confluent's stored text: the parts of a file or message come in a fixed
// order, with an empty line before each.
type printer struct {
	style
	syntax string
	out    bytes.Buffer
	depth  int
}

// printFile stops early once the text is longer than limit.TextBytes.
func printFile(file *descriptorpb.FileDescriptorProto, style style) string {
	p := &printer{style: style, syntax: cmp.Or(file.GetSyntax(), "proto2")}
	if p.syntax == "editions" {
		p.line("edition = %q;", strings.TrimPrefix(file.GetEdition().String(), "EDITION_"))
	} else {
		p.line("syntax = %s;", quote(p.syntax))
	}
	if file.GetPackage() != "" {
		p.line("package %s;", file.GetPackage())
	}
	p.imports(file)
	p.optionLines(file.Options, true)
	types := typesOf(file.MessageType, file.Extension)
	p.declarations(types, file.MessageType, file.EnumType)
	p.extensions(types, file.Extension)
	p.gap(len(file.Service))
	for _, service := range file.Service {
		p.service(service)
	}
	return p.out.String()
}

func (p *printer) line(format string, args ...any) {
	if p.out.Len() > limit.TextBytes {
		return
	}
	for line := range strings.SplitSeq(fmt.Sprintf(format, args...), "\n") {
		p.out.WriteString(strings.Repeat("  ", p.depth) + line + "\n")
	}
}

// gap starts a part that has so many entries. The first part of a block gets no empty line.
func (p *printer) gap(entries int) {
	if entries > 0 && !bytes.HasSuffix(p.out.Bytes(), []byte("{\n")) {
		p.out.WriteByte('\n')
	}
}

func (p *printer) block(head string, body func()) {
	p.line("%s {", head)
	start := p.out.Len()
	p.depth++
	body()
	p.depth--
	if p.out.Len() > start {
		p.line("}")
	} else if start <= limit.TextBytes {
		p.out.Truncate(start - 1)
		p.out.WriteString("}\n")
	}
}

func (p *printer) imports(file *descriptorpb.FileDescriptorProto) {
	var plain, public []string
	for i, path := range file.Dependency {
		if slices.Contains(file.PublicDependency, int32(i)) {
			public = append(public, "public "+quote(path))
		} else {
			plain = append(plain, quote(path))
		}
	}
	if p.sorted {
		slices.Sort(plain)
		slices.Sort(public)
	}
	p.gap(len(file.Dependency))
	for _, path := range slices.Concat(plain, public) {
		p.line("import %s;", path)
	}
}

// localTypes holds the messages of one scope by name, and says which of them are the bodies of groups.
type localTypes struct {
	byName map[string]*messageProto
	groups map[string]bool
}

func simpleName(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

func typesOf(messages []*messageProto, fields []*fieldProto) localTypes {
	types := localTypes{map[string]*messageProto{}, map[string]bool{}}
	for _, m := range messages {
		types.byName[m.GetName()] = m
	}
	for _, f := range fields {
		if f.GetType() == descriptorpb.FieldDescriptorProto_TYPE_GROUP {
			types.groups[simpleName(f.GetTypeName())] = true
		}
	}
	return types
}

func (p *printer) declarations(types localTypes, messages []*messageProto, enums []*descriptorpb.EnumDescriptorProto) {
	messages = slices.DeleteFunc(slices.Clone(messages), func(m *messageProto) bool {
		return p.mapSyntax && m.GetOptions().GetMapEntry() || p.syntax == "proto2" && types.groups[m.GetName()]
	})
	p.gap(len(messages) + len(enums))
	for _, m := range messages {
		p.message("message "+m.GetName(), m)
	}
	for _, enum := range enums {
		p.enum(enum)
	}
}

func (p *printer) message(head string, m *messageProto) {
	if p.out.Len() > limit.TextBytes {
		return
	}
	p.block(head, func() {
		types := typesOf(m.NestedType, slices.Concat(m.Field, m.Extension))
		var ranges [][2]int32
		for _, r := range m.ReservedRange {
			ranges = append(ranges, [2]int32{r.GetStart(), r.GetEnd() - 1})
		}
		p.reserved(ranges, m.ReservedName, int32(protowire.MaxValidNumber))
		p.optionLines(m.Options, true)
		p.fieldsAndOneofs(m, types)
		p.gap(len(m.ExtensionRange))
		for _, r := range m.ExtensionRange {
			p.line("extensions %s%s;", span(r.GetStart(), r.GetEnd()-1, int32(protowire.MaxValidNumber)), brackets(p.options(r.Options)))
		}
		p.extensions(types, m.Extension)
		p.declarations(types, m.NestedType, m.EnumType)
	})
}

func (p *printer) fieldsAndOneofs(m *messageProto, types localTypes) {
	fields := slices.Clone(m.Field)
	if p.sorted {
		slices.SortFunc(fields, func(a, b *fieldProto) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	}
	var plain []*fieldProto
	var oneofs []int32
	members := map[int32][]*fieldProto{}
	for _, f := range fields {
		if f.OneofIndex == nil || f.GetProto3Optional() {
			plain = append(plain, f)
			continue
		}
		if members[*f.OneofIndex] == nil {
			oneofs = append(oneofs, *f.OneofIndex)
		}
		members[*f.OneofIndex] = append(members[*f.OneofIndex], f)
	}
	p.gap(len(plain))
	for _, f := range plain {
		p.field(f, types)
	}
	p.gap(len(oneofs))
	for _, i := range oneofs {
		p.block("oneof "+m.OneofDecl[i].GetName(), func() {
			p.optionLines(m.OneofDecl[i].Options, true)
			p.gap(len(members[i]))
			for _, f := range members[i] {
				p.field(f, types)
			}
		})
	}
}

func typeName(f *fieldProto) string {
	return cmp.Or(f.GetTypeName(), strings.ToLower(strings.TrimPrefix(f.GetType().String(), "TYPE_")))
}

func (p *printer) field(f *fieldProto, types localTypes) {
	label := ""
	switch isRepeated := f.GetLabel() == descriptorpb.FieldDescriptorProto_LABEL_REPEATED; {
	case isRepeated, f.GetProto3Optional(), p.syntax == "proto2" && f.OneofIndex == nil:
		label = strings.ToLower(strings.TrimPrefix(f.GetLabel().String(), "LABEL_")) + " "
	}
	tail := fmt.Sprintf(" = %d%s", f.GetNumber(), brackets(append(p.options(f.Options), pseudoOptions(f)...)))
	local := types.byName[simpleName(f.GetTypeName())]
	switch {
	case local != nil && p.syntax == "proto2" && f.GetType() == descriptorpb.FieldDescriptorProto_TYPE_GROUP:
		p.message(label+"group "+local.GetName()+tail, local)
	case p.mapSyntax && local.GetOptions().GetMapEntry() && strings.EqualFold(local.GetName(), jsonName(f.GetName())+"Entry"):
		p.line("map<%s, %s> %s%s;", typeName(local.Field[0]), typeName(local.Field[1]), f.GetName(), tail)
	default:
		p.line("%s%s %s%s;", label, typeName(f), f.GetName(), tail)
	}
}

func (p *printer) extensions(types localTypes, fields []*fieldProto) {
	p.gap(len(fields))
	for len(fields) > 0 {
		p.block("extend "+fields[0].GetExtendee(), func() {
			for extendee := fields[0].GetExtendee(); len(fields) > 0 && fields[0].GetExtendee() == extendee; fields = fields[1:] {
				p.field(fields[0], types)
			}
		})
	}
}

func span(first, last, highest int32) string {
	switch last {
	case first:
		return strconv.Itoa(int(first))
	case highest:
		return fmt.Sprintf("%d to max", first)
	}
	return fmt.Sprintf("%d to %d", first, last)
}

func (p *printer) reserved(ranges [][2]int32, names []string, highest int32) {
	if p.sorted {
		slices.SortFunc(ranges, func(a, b [2]int32) int { return cmp.Compare(a[0], b[0]) })
		names = slices.Sorted(slices.Values(names))
	}
	for _, r := range ranges {
		p.line("reserved %s;", span(r[0], r[1], highest))
	}
	for _, name := range names {
		if p.syntax != "editions" {
			name = quote(name)
		}
		p.line("reserved %s;", name)
	}
}

func (p *printer) enum(enum *descriptorpb.EnumDescriptorProto) {
	p.block("enum "+enum.GetName(), func() {
		var ranges [][2]int32
		for _, r := range enum.ReservedRange {
			ranges = append(ranges, [2]int32{r.GetStart(), r.GetEnd()})
		}
		p.reserved(ranges, enum.ReservedName, math.MaxInt32)
		p.optionLines(enum.Options, false)
		values := slices.Clone(enum.Value)
		if p.sorted {
			// The first value is the default, so it has to stay the first.
			slices.SortStableFunc(values[1:], func(a, b *descriptorpb.EnumValueDescriptorProto) int {
				return cmp.Compare(a.GetNumber(), b.GetNumber())
			})
		}
		for _, value := range values {
			p.line("%s = %d%s;", value.GetName(), value.GetNumber(), brackets(p.options(value.Options)))
		}
	})
}

func (p *printer) service(service *descriptorpb.ServiceDescriptorProto) {
	stream := map[bool]string{true: "stream "}
	p.block("service "+service.GetName(), func() {
		p.optionLines(service.Options, true)
		p.gap(len(service.Method))
		for _, m := range service.Method {
			input, output := stream[m.GetClientStreaming()]+m.GetInputType(), stream[m.GetServerStreaming()]+m.GetOutputType()
			head := fmt.Sprintf("rpc %s (%s) returns (%s)", m.GetName(), input, output)
			if len(p.options(m.Options)) == 0 {
				p.line("%s;", head)
			} else {
				p.block(head, func() { p.optionLines(m.Options, false) })
			}
		}
	})
}

func (p *printer) optionLines(options proto.Message, afterGap bool) {
	list := p.options(options)
	if afterGap {
		p.gap(len(list))
	}
	for _, option := range list {
		p.line("option %s;", option)
	}
}
