package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/internal/support/pause"
)

// Config configures a Supervisor.
type Config struct {
	// Path is the file's. PasswordFile, unless empty, has the password of every database.
	Path, PasswordFile string
	// Shared are the servers that all the databases have in common. Its DB is nil.
	Shared    status.Servers
	Retention time.Duration
	Log       *slog.Logger
	Metrics   prometheus.Registerer
}

// A Supervisor runs a relay for each database of a file, and follows changes to the file.
type Supervisor struct {
	Config
	// starts spreads out the relays' first connections, and readings bounds how many statuses are read at once.
	starts   *rate.Limiter
	readings *rate.Limiter
	sources  sourceClaims

	mu      sync.Mutex
	members map[string]*member
	// faults are the lines of the file that cannot be used. fileErr is what is wrong with the file as a whole.
	faults  []Fault
	fileErr error
	// removed has the names of the databases that were taken out of the file.
	removed map[string]bool
	// askedAt is when someone last wanted the statuses. They are kept fresh only for as long as someone does.
	askedAt time.Time
}

const (
	// filePeriod is how often the file is read.
	filePeriod = time.Second
	// A changed file is followed once it has stayed the same for so many further reads. Whoever writes it line by line
	// has usually finished by then.
	settlingReads     = 2
	startsPerSecond   = 40
	readingsPerSecond = 40
)

// NewSupervisor reads the file. It contacts no server.
func NewSupervisor(cfg Config) (*Supervisor, error) {
	if _, err := ReadList(cfg.Path); err != nil {
		return nil, err
	}
	s := &Supervisor{
		Config:   cfg,
		starts:   rate.NewLimiter(startsPerSecond, 1),
		readings: rate.NewLimiter(readingsPerSecond, 4),
		members:  map[string]*member{},
		removed:  map[string]bool{},
	}
	if err := cfg.Metrics.Register(gauges{supervisor: s}); err != nil {
		return nil, err
	}
	return s, nil
}

// Run relays until ctx ends.
func (s *Supervisor) Run(ctx context.Context) error {
	defer func() { s.stop(s.currentMembers()) }()
	retrier := pause.Retrier{Log: s.Log, What: "follow the file of databases"}
	lastText, _ := readFile(s.Path) // At the start there is nothing to wait for. An error is seen again below.
	sameReads := settlingReads - 1

	for ctx.Err() == nil {
		text, err := readFile(s.Path)
		if err != nil || text != lastText {
			sameReads = 0
		} else {
			sameReads++
		}
		lastText = text

		// A file that could not be followed is tried again, because it may name a certificate that has come since.
		if sameReads == settlingReads || sameReads > settlingReads && retrier.Ongoing() && sameReads%10 == 0 {
			err = s.follow(ctx, text)
			if err == nil {
				retrier.Over()
			}
		} else if err != nil {
			s.setFileTrouble(nil, err)
		}
		if err != nil {
			retrier.Failed(err)
		}
		pause.For(ctx, filePeriod)
	}
	return nil
}

var errPartial = errors.New("the file of --databases may be half written, so no database was removed or changed: " +
	"fix any faulty line, and end the last line with a newline")

// follow stops and starts relays as the file's text says. It returns what is wrong with the text.
func (s *Supervisor) follow(ctx context.Context, text string) error {
	list, err := parse(text)
	if err != nil {
		s.setFileTrouble(nil, err)
		return err
	}
	members := s.currentMembers()
	running := make([]Entry, len(members))
	for i, m := range members {
		running[i] = m.Entry
	}
	next, isPartial := list.follow(running)

	s.stop(slices.DeleteFunc(members, func(m *member) bool { return slices.Contains(next, m.Entry) }))
	faults := list.Faults
	for _, entry := range next {
		if slices.Contains(running, entry) {
			continue
		}
		if err := s.start(ctx, entry); err != nil {
			faults = append(faults, Fault{Name: entry.Name, Err: err})
		}
	}

	if isPartial {
		err = errPartial
	}
	s.setFileTrouble(faults, err)
	for _, fault := range faults {
		err = errors.Join(err, fmt.Errorf("%s: %w", fault.Name, fault.Err))
	}
	return err
}

func (s *Supervisor) setFileTrouble(faults []Fault, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = faults
	s.fileErr = err
}

func (s *Supervisor) start(ctx context.Context, entry Entry) error {
	m, err := s.newMember(ctx, entry)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members[entry.Name] = m
	delete(s.removed, entry.Name)
	m.start(ctx, s.starts.Reserve().Delay())
	return nil
}

// stop returns when the members have given up their leases, which takes each a few seconds at most.
func (s *Supervisor) stop(members []*member) {
	var stopping sync.WaitGroup
	for _, m := range members {
		stopping.Go(m.stop)
	}
	stopping.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range members {
		delete(s.members, m.Name)
		s.removed[m.Name] = true
	}
}

func (s *Supervisor) currentMembers() []*member {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.members))
}

// Ready returns nil while some database's relay reaches both its servers, whether it works or stands by.
func (s *Supervisor) Ready() error {
	for _, m := range s.currentMembers() {
		if m.trouble() == nil {
			return nil
		}
	}
	return errors.New("no database can be relayed")
}

// maxSiblings bounds how many other databases one page of the dashboard asks. It says so if it needs one beyond those.
const maxSiblings = 16

// Servers returns those of the named database, for its dashboard. Its Sources are the databases that were last seen to
// feed one of its streams.
func (s *Supervisor) Servers(name string) (servers status.Servers, found bool) {
	members := s.currentMembers()
	slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	i := slices.IndexFunc(members, func(m *member) bool { return m.Name == name })
	if i < 0 {
		return status.Servers{}, false
	}
	s.noteAsked()

	own := members[i]
	servers = s.Shared
	servers.DB = own.pages
	servers.Sources = slices.Clone(servers.Sources)
	outline := own.latestReading().outline()
	for _, other := range members {
		if other != own && len(servers.Sources) < maxSiblings && shareAStream(outline, other.latestReading().outline()) {
			servers.Sources = append(servers.Sources, other.pages)
		}
	}
	return servers, true
}

// Report sums up the latest status of each database. It asks no server, so it is quick however many are down.
// Each status first goes through edit, which may hide or cut some of it.
func (s *Supervisor) Report(edit func(status.Status) status.Status) Report {
	readings, fileErr := s.latestReadings()
	for i, reading := range readings {
		if reading.Err == nil && !reading.At.IsZero() {
			readings[i].Status = edit(reading.Status)
		}
	}
	return NewReport(readings, fileErr)
}

func (s *Supervisor) latestReadings() (readings []Reading, fileErr error) {
	s.noteAsked()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		readings = append(readings, m.latestReading())
	}
	for _, fault := range s.faults {
		name := fault.Name
		if s.members[name] != nil {
			name += " (as the file has it now)"
		}
		readings = append(readings, Reading{Name: name, Err: fault.Err})
	}
	return readings, s.fileErr
}

func (s *Supervisor) noteAsked() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.askedAt = time.Now()
}

// isWatched reports whether a viewer or a scraper has lately asked for a Report.
func (s *Supervisor) isWatched() bool {
	const lately = 5 * time.Minute
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.askedAt) < lately
}
