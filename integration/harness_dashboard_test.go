package integration

import (
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A viewer uses a dashboard as a browser without scripts would.
type viewer struct {
	*env
	// base is the overview's address, with its closing slash.
	base   string
	client *http.Client
	// origin, unless empty, is sent with each form.
	origin string
}

// openDashboard starts a relay with a password, and waits until it serves.
func (e *env) openDashboard(flags ...string) viewer {
	e.Helper()
	r := e.spawnRelay("a", append(flags, "--dashboard-password", "secret")...)
	e.untilStatus(r.url+"/healthz", http.StatusOK)
	return viewer{env: e, base: r.url + "/", client: http.DefaultClient}
}

// A shownPage is what a viewer has got, after any redirect.
type shownPage struct {
	code    int
	address string
	html    string
}

var markup = regexp.MustCompile(`<[^>]*>`)

// text is the page's words, with one space between any two.
func (p shownPage) text() string {
	words := strings.Fields(markup.ReplaceAllString(p.html, " "))
	return html.UnescapeString(strings.Join(words, " "))
}

// send returns a page with the code 0 if nothing answers.
func (v viewer) send(method, address string, form url.Values) shownPage {
	request, err := http.NewRequestWithContext(v.ctx, method, address, strings.NewReader(form.Encode()))
	if err != nil {
		return shownPage{html: err.Error()}
	}
	request.SetBasicAuth("ada", "secret")
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if v.origin != "" {
		request.Header.Set("Origin", v.origin)
	}
	response, err := v.client.Do(request)
	if err != nil {
		return shownPage{html: err.Error()}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // What is cut short fails the caller's checks.
	return shownPage{code: response.StatusCode, address: response.Request.URL.String(), html: string(body)}
}

func (v viewer) open(path string) shownPage { return v.send(http.MethodGet, v.base+path, nil) }

func (v viewer) refresh(p shownPage) shownPage { return v.send(http.MethodGet, p.address, nil) }

// untilShown waits until the page has all of the texts.
func (v viewer) untilShown(path string, texts ...string) shownPage {
	v.Helper()
	var p shownPage
	defer func() {
		if v.Failed() {
			v.Logf("%s answers %d: %s", path, p.code, p.text())
		}
	}()
	v.untilCommand(path+" shows "+strings.Join(texts, " and "), func() bool {
		p = v.open(path)
		text := p.text()
		lacksSome := slices.ContainsFunc(texts, func(wanted string) bool { return !strings.Contains(text, wanted) })
		return p.code == http.StatusOK && !lacksSome
	})
	return p
}

var (
	formTarget  = regexp.MustCompile(`method="post" action="\./([^"]*)"`)
	hiddenField = regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`)
)

// agree posts a confirmation's form.
func (v viewer) agree(question shownPage) shownPage {
	target := formTarget.FindStringSubmatch(question.html)
	if target == nil {
		return question
	}
	form := url.Values{}
	for _, field := range hiddenField.FindAllStringSubmatch(question.html, -1) {
		form.Set(field[1], field[2])
	}
	return v.send(http.MethodPost, v.base+html.UnescapeString(target[1]), form)
}

// follow opens the first link with this text.
func (v viewer) follow(p shownPage, text string) shownPage {
	v.Helper()
	link := regexp.MustCompile(`href="\./([^"]*)"[^>]*>` + regexp.QuoteMeta(text) + `<`).FindStringSubmatch(p.html)
	v.NotNil(link, "there is no link %q in: %s", text, p.text())
	return v.open(html.UnescapeString(link[1]))
}
