package config

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Addr returns host:port.
func (l Listener) Addr() string { return net.JoinHostPort(l.Host, strconv.Itoa(int(l.Port))) }

// parseListeners reads NAME://host:port,... and puts the names in capitals, as Kafka does.
func parseListeners(value string) ([]Listener, error) {
	var listeners []Listener
	for _, item := range splitList(value) {
		name, addr, ok := strings.Cut(item, "://")
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not NAME://host:port", item)
		}
		host, port, err := parseAddr(addr)
		if err != nil {
			return nil, err
		}
		name = strings.ToUpper(name)
		if slices.ContainsFunc(listeners, func(l Listener) bool { return l.Name == name }) {
			return nil, fmt.Errorf("listener %q appears twice", name)
		}
		listeners = append(listeners, Listener{Name: name, Host: host, Port: port})
	}
	return listeners, nil
}

func parseAddr(addr string) (string, int32, error) {
	host, portText, err := net.SplitHostPort(addr)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, fmt.Errorf("%q is not host:port with a port up to 65535", addr)
	}
	return host, int32(port), nil
}

// parseVoters reads id@host:port,...
func parseVoters(value string) ([]Voter, error) {
	var voters []Voter
	for _, item := range splitList(value) {
		idText, addr, ok := strings.Cut(item, "@")
		id, err := strconv.ParseUint(idText, 10, 31)
		if !ok || err != nil {
			return nil, fmt.Errorf("%q is not id@host:port", item)
		}
		if _, _, err := parseAddr(addr); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(voters, func(v Voter) bool { return v.ID == int32(id) }) {
			return nil, fmt.Errorf("voter %d appears twice", id)
		}
		voters = append(voters, Voter{ID: int32(id), Addr: addr})
	}
	return voters, nil
}

func isSecurityProtocol(name string) bool {
	return slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, name)
}

// parseProtocolMap reads NAME:PROTOCOL,... It returns nil for an empty value, which callers tell from a map that lacks a
// name.
func parseProtocolMap(value string) (map[string]string, error) {
	if value == "" {
		return nil, nil
	}

	protocols := map[string]string{}
	for _, item := range splitList(normalizeList(strings.ToUpper(value))) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if name == "" || !isSecurityProtocol(protocol) {
			return nil, fmt.Errorf("%q is not NAME:PLAINTEXT, NAME:SSL, NAME:SASL_PLAINTEXT or NAME:SASL_SSL", item)
		}
		if earlier, twice := protocols[name]; twice && earlier != protocol {
			return nil, fmt.Errorf("listener %q has two protocols", name)
		}
		protocols[name] = protocol
	}
	return protocols, nil
}

// parseLogDir refuses several directories. Using only the first would put all the data on one of the user's disks.
func parseLogDir(value string) (string, error) {
	if len(splitList(value)) != 1 {
		return "", errors.New("must be exactly one directory")
	}
	return value, nil
}

// parseThrottledReplicas reads "*" or partition:broker,...
func parseThrottledReplicas(value string) (ThrottledReplicas, error) {
	if value == "" || value == "*" {
		return ThrottledReplicas{all: value == "*"}, nil
	}

	replicas := map[[2]int32]bool{}
	for _, item := range splitList(value) {
		partitionText, brokerText, _ := strings.Cut(item, ":")
		partition, partitionErr := strconv.ParseUint(partitionText, 10, 31)
		broker, brokerErr := strconv.ParseUint(brokerText, 10, 31)
		if partitionErr != nil || brokerErr != nil {
			return ThrottledReplicas{}, errors.New("must be * or a list of partition:broker")
		}
		replicas[[2]int32{int32(partition), int32(broker)}] = true
	}
	return ThrottledReplicas{replicas: replicas}, nil
}

// lazyRegexp compiles a pattern when it is first used. Most starts use none, and each takes several KB.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
