package protobuf

import (
	"cmp"
	"strings"
	"text/scanner"

	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/klamm-mq/klamm/internal/schema/internal/limit"
)

const (
	maxNesting    = 64
	maxTokenBytes = 256
	// maxOptions bounds the options of one declaration, and maxPathParts the parts of a name. The compiler's work on either is quadratic.
	maxOptions   = 256
	maxPathParts = 64
	maxTokens    = 300_000

	// maxDeclarations bounds the types, fields and values of a schema with its imports. Within one message, the libraries compare each map,
	// oneof and extension range with each field, so those have bounds of their own.
	maxDeclarations = 30_000
	maxFields       = 4096
	maxMapsOrRanges = 256
)

// checkTokens refuses the texts that would take the parser a deep stack or quadratic time. Wrong syntax is left for it to report.
func checkTokens(text string) error {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Error = func(*scanner.Scanner, string) {}
	s.Mode = scanner.ScanIdents | scanner.ScanChars | scanner.ScanStrings | scanner.ScanComments | scanner.SkipComments
	s.IsIdentRune = func(r rune, _ int) bool { return r == '_' || r >= '0' && r <= '9' || r|0x20 >= 'a' && r|0x20 <= 'z' }
	// options counts, for each open bracket, the declarations or list entries in it that set an option.
	options, dots, tokens := []int{0}, 0, 0
	for previous, token := rune(0), s.Scan(); token != scanner.EOF; previous, token = token, s.Scan() {
		switch token {
		case '{', '[', '<':
			options = append(options, 0)
		case '}', ']', '>':
			options = options[:max(len(options)-1, 1)]
		case '.':
			dots++
		case scanner.Ident:
			if len(s.TokenText()) > maxTokenBytes {
				return limit.Exceeded("a name or number has more than %d bytes", maxTokenBytes)
			}
		case ';', '=', ',', ':':
			dots = 0
		}
		if token == '(' && previous != '.' && previous != scanner.Ident || token == scanner.Ident && s.TokenText() == "option" {
			options[len(options)-1]++
		}
		tokens++
		switch {
		case tokens > maxTokens:
			return limit.Exceeded("more than %d words and signs", maxTokens)
		case len(options) > maxNesting:
			return limit.Exceeded("nested more than %d deep", maxNesting)
		case options[len(options)-1] > maxOptions:
			return limit.Exceeded("a declaration has more than %d options", maxOptions)
		case dots > maxPathParts:
			return limit.Exceeded("a name has more than %d parts", maxPathParts)
		}
	}
	return nil
}

// countDeclarations spends one from the budget for each type, field and value.
func countDeclarations(budget *limit.Budget, messages []*messageProto, enums []*descriptorpb.EnumDescriptorProto, fields int) error {
	for _, enum := range enums {
		fields += 1 + len(enum.Value) + len(enum.ReservedRange)
	}
	if !budget.Spend(len(messages) + fields) {
		return limit.Exceeded("more than %d types, fields and values", maxDeclarations)
	}
	for _, m := range messages {
		maps := 0
		for _, nested := range m.NestedType {
			if strings.HasSuffix(nested.GetName(), "Entry") {
				maps++
			}
		}
		if len(m.Field) > maxFields || max(maps, len(m.ExtensionRange)) > maxMapsOrRanges {
			const limits = "message %s has more than %d fields, or more than %d maps or extension ranges"
			return limit.Exceeded(limits, limit.Short(m.GetName()), maxFields, maxMapsOrRanges)
		}
		if err := countDeclarations(budget, m.NestedType, m.EnumType, len(m.Field)+len(m.Extension)+len(m.ReservedRange)); err != nil {
			return err
		}
	}
	return nil
}

// checkSize bounds a file before the libraries link it.
func checkSize(file *descriptorpb.FileDescriptorProto, declarations *limit.Budget) error {
	members := len(file.Extension) + len(file.Dependency) + len(file.PublicDependency)
	for _, service := range file.Service {
		members += 1 + len(service.Method)
	}
	return cmp.Or(checkNames(file), countDeclarations(declarations, file.MessageType, file.EnumType, members))
}

// checkNames bounds the full names of types, which the libraries repeat in the name of each field.
func checkNames(file *descriptorpb.FileDescriptorProto) error {
	longest := longestName(file.MessageType, file.EnumType)
	for _, service := range file.Service {
		longest = max(longest, len(service.GetName()))
	}
	if len(file.GetPackage())+longest > limit.NameBytes {
		return limit.Exceeded("a type's full name has more than %d bytes", limit.NameBytes)
	}
	return nil
}

func longestName(messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) (longest int) {
	for _, enum := range enums {
		longest = max(longest, 1+len(enum.GetName()))
	}
	for _, m := range messages {
		longest = max(longest, 1+len(m.GetName())+longestName(m.NestedType, m.EnumType))
	}
	return longest
}
