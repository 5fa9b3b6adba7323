// Package console serves the web pages that show a cluster and change it. Read routes.go first, and then console.go.
//
// A feature keeps to files of its own, and has one line in routes.go. Each of its routes is one of three things:
//
//   - A page is a method of pageRequest that gathers data, and a file in templates that shows it between "top" and "bottom". Its
//     lists are tables (table.go). The parts that are marked data-live and have an id are kept fresh by static/console.js.
//   - An action is a form and a method that plans a change (action.go). It needs no template.
//   - A stream writes its own response, such as a download.
//
// The pages by which a browser logs in and out are apart from these, in login.go.
//
// It keeps five rules:
//
//   - A page shows no more than its user could learn through the Kafka API. What it gets from pageRequest.client has passed the
//     protocol's guards. Package inspect sees everything, so a page that uses it must check the user's rights itself.
//   - Every change is made through pageRequest.client, and so is authorized and logged like any client's. A GET changes nothing.
//   - Whatever clients have written stays text. The pages are rendered here, through html/template, and allow no inline script or style.
//   - What is not known is shown as such, and not as zero or as healthy.
//   - Paths have one segment and links are relative, so that a proxy may add a path prefix.
//
// Requests share nothing but a bound on their number, and the package takes no locks.
package console
