package protobuf

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

// loader compiles a file and its imports. It calls protocompile's steps one by one, because Confluent's texts need two repairs
// between them, and because protocompile's own driver would look for imports on the disk unless told otherwise.
type loader struct {
	references map[string]string
	// imported has a nil entry for a file that is being loaded.
	imported     map[string]linker.File
	symbols      *linker.Symbols
	files        *protoregistry.Files
	declarations limit.Budget
}

type loadedFile struct {
	linked linker.Result
	file   protoreflect.FileDescriptor
	text   string
}

func newLoader(references map[string]string) *loader {
	return &loader{
		references: references, imported: map[string]linker.File{}, symbols: &linker.Symbols{}, files: &protoregistry.Files{},
		declarations: maxDeclarations,
	}
}

func (l *loader) types() *dynamicpb.Types { return dynamicpb.NewTypes(l.files) }

func (l *loader) load(path, text string) (loaded loadedFile, err error) {
	// A .proto file has a semicolon or a brace, so it is never base64.
	if descriptor, notBase64 := base64.StdEncoding.DecodeString(strings.TrimSpace(text)); notBase64 == nil {
		text, err = l.textOfDescriptor(path, descriptor)
		if err != nil {
			return loaded, err
		}
	}
	file, err := parseText(path, text)
	if err != nil {
		return loaded, err
	}
	if err := checkSize(file, &l.declarations); err != nil {
		return loaded, err
	}
	loaded.text = printFile(file, style{mapSyntax: true})
	if strings.Contains(loaded.text, "(confluent.") && !slices.Contains(file.Dependency, metaFile) && file.GetPackage() != "confluent" {
		// Confluent's converters use these options without importing them.
		file.Dependency = append(file.Dependency, metaFile)
	}
	arrangeMapEntries(file.MessageType)
	imports, err := l.importAll(file)
	if err != nil {
		return loaded, err
	}
	handler := reporter.NewHandler(nil)
	loaded.linked, err = linker.Link(parser.ResultWithoutAST(file), imports, l.symbols, handler)
	if err != nil {
		return loaded, err
	}
	if _, err := options.InterpretOptions(loaded.linked, handler); err != nil {
		return loaded, err
	}
	if err := loaded.linked.ValidateOptions(handler, l.symbols); err != nil {
		return loaded, err
	}
	loaded.file, err = protodesc.NewFile(file, l.files)
	if err != nil {
		return loaded, err
	}
	return loaded, l.files.RegisterFile(loaded.file)
}

func parseText(path, text string) (*descriptorpb.FileDescriptorProto, error) {
	if err := checkTokens(text); err != nil {
		return nil, err
	}
	tree, err := parser.Parse(path, strings.NewReader(text), reporter.NewHandler(nil))
	if err != nil {
		return nil, err
	}
	// Confluent prints a descriptor's maps as messages with the option map_entry, which protoc forbids in a text.
	allowMapEntries := reporter.NewReporter(func(err reporter.ErrorWithPos) error {
		if strings.Contains(err.Error(), "map_entry option should not be set explicitly") {
			return nil
		}
		return err
	}, nil)
	result, err := parser.ResultFromAST(tree, true, reporter.NewHandler(allowMapEntries))
	if err != nil && !errors.Is(err, reporter.ErrInvalidSource) {
		return nil, err
	}
	return result.FileDescriptorProto(), nil
}

// textOfDescriptor prints a descriptor, so that it passes the same checks as a text, and the stored text is known to parse.
func (l *loader) textOfDescriptor(path string, descriptor []byte) (string, error) {
	file := &descriptorpb.FileDescriptorProto{}
	if err := (proto.UnmarshalOptions{RecursionLimit: limit.Depth}).Unmarshal(descriptor, file); err != nil {
		return "", fmt.Errorf("neither a .proto file nor a base64 descriptor: %w", err)
	}
	file.Name, file.SourceCodeInfo = &path, nil
	left := l.declarations // The file is charged when its text is read.
	if err := checkSize(file, &left); err != nil {
		return "", err
	}
	if _, err := l.importAll(file); err != nil {
		return "", err
	}
	checked, err := protodesc.NewFile(file, l.files)
	if err != nil {
		return "", err
	}
	// The file may define options of its own, but must not join the others before it is linked.
	withOwn := &protoregistry.Files{}
	l.files.RangeFiles(func(f protoreflect.FileDescriptor) bool { return withOwn.RegisterFile(f) == nil })
	if err := withOwn.RegisterFile(checked); err != nil {
		return "", err
	}
	text := printFile(file, style{types: dynamicpb.NewTypes(withOwn)})
	if len(text) > limit.TextBytes {
		return "", limit.Exceeded("the schema has more than %d bytes when written out", limit.TextBytes)
	}
	return text, nil
}

// arrangeMapEntries numbers nested messages as Confluent does: those that map<K, V> implies come last, and written ones stay in place.
func arrangeMapEntries(messages []*descriptorpb.DescriptorProto) {
	for _, m := range messages {
		var written, implied []*descriptorpb.DescriptorProto
		for _, nested := range m.NestedType {
			if nested.GetOptions().GetMapEntry() {
				implied = append(implied, nested)
			} else {
				written = append(written, nested)
			}
		}
		m.NestedType = slices.Concat(written, implied)
		arrangeMapEntries(written)
		for i, option := range m.GetOptions().GetUninterpretedOption() {
			if optionName(option) == "map_entry" {
				m.Options.MapEntry = proto.Bool(option.GetIdentifierValue() == "true")
				m.Options.UninterpretedOption = slices.Delete(m.Options.UninterpretedOption, i, i+1)
				break
			}
		}
	}
}

func (l *loader) importAll(file *descriptorpb.FileDescriptorProto) (linker.Files, error) {
	var imports linker.Files
	for _, path := range file.Dependency {
		imported, known := l.imported[path]
		if known && imported == nil {
			return nil, fmt.Errorf("%q imports itself", path)
		}
		if !known {
			l.imported[path] = nil
			var err error
			imported, err = l.importFile(path)
			if err != nil {
				return nil, err
			}
			l.imported[path] = imported
		}
		imports = append(imports, imported)
	}
	return imports, nil
}

func (l *loader) importFile(path string) (linker.File, error) {
	// A reference cannot replace one of these, since the JSON mapping relies on their fields.
	if file := wellKnownFile(path); file != nil {
		if _, err := l.importAll(protodesc.ToFileDescriptorProto(file)); err != nil {
			return nil, err
		}
		if err := l.files.RegisterFile(file); err != nil {
			return nil, err
		}
		return linker.NewFileRecursive(file)
	}
	text, ok := l.references[path]
	if !ok {
		text = builtInText(path)
	}
	if text == "" {
		return nil, fmt.Errorf("the import %q is neither a reference nor built in", limit.Short(path))
	}
	loaded, err := l.load(path, text)
	if err != nil {
		return nil, fmt.Errorf("in the import %q: %w", path, err)
	}
	return loaded.linked, nil
}
