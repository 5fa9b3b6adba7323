package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/klamm-mq/klamm/internal/admin/find"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/protocol/batch"
	"github.com/klamm-mq/klamm/protocol/private"
)

const (
	// partBytes is how much of a key or a value one page shows. It holds any record that a topic takes by default, uncompressed.
	partBytes = 1<<20 + 64<<10
	// maxPageHeaders is how many headers a record's own page shows.
	maxPageHeaders = 1000
	// readTimeout is how long the read of one part of a record waits for its leader.
	readTimeout = 15 * time.Second
)

// recordPage is one record, or one part of a very large one.
type recordPage struct {
	protocol.TopicPartition
	Offset int64
	Time   string
	Txn    private.TxnState
	Timer  timerMark

	Key, Value  recordSection
	Headers     [][2]field
	MoreHeaders bool

	Ways []wayLink
	// Part counts from 1. The links are empty where there is nothing to go to.
	Part, Parts            int
	PreviousPart, NextPart string
	InLog, AsJSON          string
}

// recordSection is a record's key or its value. Bytes and Hex are the links that download it.
type recordSection struct {
	field
	Name       string
	Size       int
	Bytes, Hex string
	IsDump     bool
}

type wayLink struct {
	Label, Link string
	Current     bool
}

// recordPage shows a record whole, in the way that the parameter "as" names.
func (r *pageRequest) recordPage() (any, error) {
	at, err := r.findRecordAddress()
	if err != nil {
		return nil, err
	}
	way := strings.ToLower(r.text("as"))
	if !slices.Contains([]string{"", asText, asJSON, asHex}, way) {
		return nil, badField("as", "as must be text, json or hex")
	}
	part, err := r.numberParam("part", 1)
	if err != nil {
		return nil, err
	}
	// No record is larger than its batch.
	index := int(min(max(part, 1)-1, batch.MaxDecompressedSize/partBytes+1))
	m, err := r.readRecord(at, index*partBytes, partBytes)
	if err != nil {
		return nil, err
	}

	tp := protocol.TopicPartition{Topic: at.Topic, Partition: at.Partition}
	r.title = fmt.Sprintf("Record %d of %s-%d", at.Offset, at.Topic, at.Partition)
	page := &recordPage{
		TopicPartition: tp, Offset: at.Offset, Time: formatTimestamp(m.Timestamp), Txn: m.Txn,
		Part: index + 1, Parts: max(m.Key.Size-1, m.Value.Size-1, 0)/partBytes + 1,
		InLog: recordLink("records", tp, at.Offset), AsJSON: recordLink("download", tp, at.Offset),
	}
	if page.Part > page.Parts {
		return nil, statusError{http.StatusNotFound, fmt.Sprintf("The record has no part after part %d.", page.Parts)}
	}
	page.Key, page.Value = page.newSection("Key", m.Key, way), page.newSection("Value", m.Value, way)
	r.decodeSections(page, &m, way)
	if index == 0 {
		page.addHeaders(m.Headers, way)
	}
	page.addLinks(way)
	rows := []recordRow{{Offset: at.Offset}}
	r.markTimers(tp, rows)
	page.Timer = rows[0].Timer
	return page, nil
}

func (p *recordPage) newSection(name string, part private.Part, way string) recordSection {
	section := recordSection{field: showField(part, (p.Part-1)*partBytes, way), Name: name, Size: part.Size}
	section.IsDump = section.Note == "as hex"
	if part.Bytes != nil {
		section.Bytes = recordLink("download", p.TopicPartition, p.Offset, "field", strings.ToLower(name))
		section.Hex = section.Bytes + "&as=hex"
	}
	return section
}

func (p *recordPage) addHeaders(encoded private.Part, way string) {
	p.MoreHeaders = !encoded.Whole()
	for name, value := range (batch.Record{Headers: encoded.Bytes}).EachHeader {
		if len(p.Headers) == maxPageHeaders {
			p.MoreHeaders = true
			return
		}
		p.Headers = append(p.Headers, [2]field{showInLine(name, ""), showInLine(value, way)})
	}
}

func (p *recordPage) addLinks(current string) {
	link := func(way string, part int) string {
		return recordLink("record", p.TopicPartition, p.Offset, "as", way, "part", fmt.Sprint(part))
	}
	for _, way := range [][2]string{{"Automatic", ""}, {"Text", asText}, {"JSON", asJSON}, {"Hex", asHex}} {
		p.Ways = append(p.Ways, wayLink{Label: way[0], Link: link(way[1], p.Part), Current: way[1] == current})
	}
	if p.Part > 1 {
		p.PreviousPart = link(current, p.Part-1)
	}
	if p.Part < p.Parts {
		p.NextPart = link(current, p.Part+1)
	}
}

// findRecordAddress returns the record that the parameters name, if the user may read its topic.
func (r *pageRequest) findRecordAddress() (find.Address, error) {
	tp, err := r.findReadablePartition()
	if err != nil {
		return find.Address{}, err
	}
	offset, err := r.numberParam("offset", 0)
	return find.Address{Topic: tp.Topic, TopicID: r.view.Topic(tp.Topic).ID, Partition: tp.Partition, Offset: offset}, err
}

func (r *pageRequest) readRecord(at find.Address, start, size int) (private.Match, error) {
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	m, err := find.Read(ctx, find.ThroughClient(r.client()), at, start, size)
	if errors.Is(err, find.ErrNoRecord) {
		return m, statusError{http.StatusNotFound, fmt.Sprintf("At offset %d of partition %d, %v.", at.Offset, at.Partition, err)}
	}
	return m, err
}
