package protobuf

import (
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
)

// checkTokens refuses the texts that would take the parser a deep stack or quadratic time. Wrong syntax is left for it to report.
func checkTokens(text string) error {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Error = func(*scanner.Scanner, string) {}
	s.Mode = scanner.ScanIdents | scanner.ScanChars | scanner.ScanStrings | scanner.ScanComments | scanner.SkipComments
	s.IsIdentRune = func(r rune, _ int) bool { return r == '_' || r >= '0' && r <= '9' || r|0x20 >= 'a' && r|0x20 <= 'z' }
	// options counts, for each open bracket, the declarations or list entries in it that set an option.
	options, dots := []int{0}, 0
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
		switch {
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
