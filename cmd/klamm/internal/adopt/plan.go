package adopt

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/cmd/klamm/internal/kafkadir"
	"github.com/klamm-mq/klamm/raftmeta/image"
	"github.com/klamm-mq/klamm/storage"
	"github.com/klamm-mq/klamm/storage/vfs"
)

// The kinds of thing that Klamm would drop, as --skip names them.
const (
	ShareGroups   = "share-groups"
	StreamsGroups = "streams-groups"
	Tokens        = "tokens"
	Settings      = "settings"
)

// Kinds lists what --skip takes.
func Kinds() []string { return []string{ShareGroups, StreamsGroups, Tokens, Settings} }

// Options are the arguments of klamm adopt.
type Options struct {
	KafkaDirs   []string
	DataDir     string
	MetadataDir string // If it is empty, the broker's own copy of the metadata is used.
	Link        bool
	Skip        []string
	FS          vfs.FS // The new directory's logs are written through it.
}

// Plan is what a run will do. Its exported fields are the JSON of klamm adopt.
type Plan struct {
	ClusterID string  `json:"cluster_id"`
	Node      int32   `json:"node"`
	Brokers   []int32 `json:"brokers"`
	DataDir   string  `json:"data"`

	MetadataDir     string            `json:"metadata"`
	MetadataEnd     kafkadir.Position `json:"metadata_end"`
	MetadataVersion int16             `json:"metadata_version"`
	Digest          string            `json:"digest"`

	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	Settings   int `json:"settings"`
	Users      int `json:"users"`
	ACLs       int `json:"acls"`
	Quotas     int `json:"quotas"`
	// UnknownRetention counts the topics that keep all their records until Klamm is given a retention.
	UnknownRetention int `json:"unknown_retention"`

	Replicas  int   `json:"replicas"`
	CopyBytes int64 `json:"copy_bytes"`
	LinkBytes int64 `json:"link_bytes"`

	Dropped []Dropped `json:"dropped"`
	// Strays are the directories of replicas that the metadata does not give to this broker. Kafka does not serve them either.
	Strays []string `json:"strays"`
	// Done is true if the data directory is the result of this very plan.
	Done bool `json:"done"`

	options Options
	reader  kafkadir.Reader
	stopped []*kafkadir.Dir // They must stay stopped until the run ends.
	records []image.Record
	digest  [16]byte
	logs    []storage.KafkaLog
}

// Dropped is something that Kafka has and Klamm will not.
type Dropped struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// NewPlan reads Kafka's metadata and lists its logs. It writes nothing.
func NewPlan(options Options) (*Plan, error) {
	dirs, err := openDirs(options.KafkaDirs)
	if err != nil {
		return nil, err
	}
	p := &Plan{options: options, ClusterID: dirs[0].ClusterID, Node: dirs[0].NodeID, Dropped: []Dropped{}, Strays: []string{}}
	p.DataDir, err = filepath.Abs(options.DataDir)
	if err != nil {
		return nil, err
	}
	found, err := p.listLogs(dirs)
	if err != nil {
		return nil, err
	}

	metadata, err := p.readMetadata(dirs)
	if err != nil {
		return nil, err
	}
	p.Brokers = slices.Sorted(maps.Keys(metadata.Racks))
	if !slices.Contains(p.Brokers, p.Node) {
		return nil, fmt.Errorf("node %d is not one of Kafka's brokers, which are %v; a node that is only a controller is left behind, "+
			"so give its directory as --metadata when you adopt each broker", p.Node, p.Brokers)
	}

	if err := p.convertMetadata(metadata); err != nil {
		return nil, err
	}
	if err := p.chooseLogs(metadata, found); err != nil {
		return nil, err
	}
	if err := p.checkDataDir(dirs); err != nil {
		return nil, fmt.Errorf("cannot use %s as --data: %w", p.DataDir, err)
	}
	return p, nil
}

// openDirs also takes the value of log.dirs as it is, with its commas.
func openDirs(paths []string) (dirs []*kafkadir.Dir, err error) {
	if len(paths) == 1 && !exists(paths[0]) {
		paths = strings.Split(paths[0], ",")
	}
	for _, path := range paths {
		dir, err := kafkadir.Open(path)
		if err != nil {
			return nil, err
		}
		if len(dirs) > 0 && (dir.ClusterID != dirs[0].ClusterID || dir.NodeID != dirs[0].NodeID) {
			return nil, fmt.Errorf("%s belongs to node %d of cluster %s, but %s to node %d of cluster %s; run the command once for "+
				"each broker", dirs[0].Path, dirs[0].NodeID, dirs[0].ClusterID, dir.Path, dir.NodeID, dir.ClusterID)
		}
		if !slices.ContainsFunc(dirs, func(other *kafkadir.Dir) bool { return sameFile(other.Path, dir.Path) }) {
			dirs = append(dirs, dir)
		}
	}
	return dirs, nil
}

func (p *Plan) listLogs(dirs []*kafkadir.Dir) (all []kafkadir.Log, err error) {
	for _, dir := range dirs {
		logs, err := dir.Logs()
		if err != nil {
			return nil, err
		}
		// Kafka marks a clean stop only in log.dirs, and not in a directory that holds just the metadata.
		if len(logs) == 0 && dir.HasMetadata() {
			continue
		}
		if err := dir.CheckStoppedCleanly(); err != nil {
			return nil, err
		}
		all, p.stopped = append(all, logs...), append(p.stopped, dir)
	}
	return all, nil
}

// readMetadata refuses a --metadata that is behind the broker's own copy, since it might lack a topic that the broker has.
func (p *Plan) readMetadata(dirs []*kafkadir.Dir) (own *kafkadir.Metadata, err error) {
	if i := slices.IndexFunc(dirs, (*kafkadir.Dir).HasMetadata); i >= 0 {
		p.MetadataDir = filepath.Join(dirs[i].Path, kafkadir.MetadataDir)
		own, err = p.reader.ReadMetadata(p.MetadataDir)
	}
	if p.options.MetadataDir == "" {
		if p.MetadataDir == "" {
			err = fmt.Errorf("%s has no %s; give the directory that metadata.log.dir names as --metadata",
				dirs[0].Path, kafkadir.MetadataDir)
		}
		return own, err
	}

	// An own copy that cannot be read is the very reason to give another, so its error does not count.
	ownDir := p.MetadataDir
	p.MetadataDir, err = p.findMetadata(p.options.MetadataDir)
	if err != nil {
		return nil, fmt.Errorf("--metadata: %w", err)
	}
	given, err := p.reader.ReadMetadata(p.MetadataDir)
	if err != nil {
		return nil, err
	}
	if own != nil && own.End.Compare(given.End) > 0 {
		return nil, fmt.Errorf("the metadata in %s ends at %s, but that in %s goes on to %s; give every broker the copy with the "+
			"highest epoch, and then offset, as --metadata", p.MetadataDir, given.End, ownDir, own.End)
	}
	return given, nil
}

// findMetadata takes a node's directory, or the metadata log's directory in it, or a copy of that alone.
func (p *Plan) findMetadata(path string) (logDir string, err error) {
	logDir, err = filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if inner := filepath.Join(logDir, kafkadir.MetadataDir); exists(inner) {
		logDir = inner
	} else if segments, _ := filepath.Glob(filepath.Join(logDir, "*.log")); len(segments) == 0 {
		return "", fmt.Errorf("%s has no %s; give a controller's metadata.log.dir, or else the first of its log.dirs",
			path, kafkadir.MetadataDir)
	}

	if !exists(filepath.Join(filepath.Dir(logDir), "meta.properties")) {
		return logDir, nil
	}
	owner, err := kafkadir.Open(filepath.Dir(logDir))
	if err == nil && owner.ClusterID != p.ClusterID {
		err = fmt.Errorf("%s belongs to cluster %s, and the broker to %s; give a controller of that", path, owner.ClusterID, p.ClusterID)
	}
	return logDir, err
}

func (p *Plan) drop(kind, name, reason string) {
	p.Dropped = append(p.Dropped, Dropped{kind, name, reason})
}

// CheckSkipped fails unless the user has agreed to every kind of thing that would be dropped.
func (p *Plan) CheckSkipped() error {
	var needed []string
	agreed := true
	for _, kind := range Kinds() {
		if slices.ContainsFunc(p.Dropped, func(d Dropped) bool { return d.Kind == kind }) {
			needed = append(needed, kind)
			agreed = agreed && slices.Contains(p.options.Skip, kind)
		}
	}
	if agreed {
		return nil
	}
	return errors.New("nothing was written, because Klamm would drop what the plan lists; remove that in Kafka, or go on without it " +
		"by adding --skip " + strings.Join(needed, ","))
}
