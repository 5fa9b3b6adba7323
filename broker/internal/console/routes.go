package console

import (
	"net/http"
	"slices"
)

// routes lists every feature, in the order of the navigation.
func routes() []route {
	return slices.Concat(
		clusterRoutes(),

		topicRoutes(), topicActions(),

		recordRoutes(),

		groupRoutes(), groupActions(),

		queueRoutes(),

		scheduleRoutes(),

		schemaRoutes(),
		mirrorRoutes(),

		trafficRoutes(),

		// Balancing.
		balancingRoutes(),

		userRoutes(), aclRoutes(), quotaRoutes(),

		auditRoutes(),
	)
}

// route is one path of the console. Exactly one of page, plan and stream is set.
type route struct {
	// path has no slash. A page's template is the file of that name.
	path string
	// title is for the browser's tab, unless the page sets pageRequest.title.
	title string
	// icon, if set, gives the route an entry in the navigation under its title. It is an SVG path, drawn as a line in a box of 24.
	icon string
	// under is the path of the navigation's entry to which a route without one belongs.
	under string
	// assets names the scripts and style sheets in static that the page needs besides the console's own.
	assets []string

	page func(*pageRequest) (any, error)

	// form says what an action asks for. Without one, a GET shows the plan's question at once.
	form func(*pageRequest) (*form, error)
	// plan checks an action's input and changes nothing.
	plan func(*pageRequest) (*change, error)

	// stream answers a GET by itself, and must bound its own number and time. An error, which it may return only before it has written
	// anything, is sent as text.
	stream func(*pageRequest, http.ResponseWriter) error
}

// homePath is the path of the route that is served at the root.
const homePath = "cluster"

// link returns the route's address, relative to any other.
func (r route) link() string {
	if r.path == homePath {
		return "."
	}
	return r.path
}

// Route is a path that the console serves to GET, and for an action to POST too.
type Route struct {
	Path     string
	IsAction bool
}

func (r route) describe() Route {
	if r.path == homePath {
		return Route{Path: "/"}
	}
	return Route{Path: "/" + r.path, IsAction: r.plan != nil}
}

// Routes lists all that the console serves but its static files, so that a test can hold each to the authorizer.
func Routes() (all []Route) {
	for _, r := range routes() {
		all = append(all, r.describe())
	}
	return all
}
