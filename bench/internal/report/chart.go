package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 900
	plotLeft   = 470
	plotRight  = 830
	plotTop    = 64
	rowHeight  = 26
)

// Chart draws the ratio of each charted result as a bar from 1x, on a scale of doublings.
func Chart(results []Result) string {
	results = slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return !r.Charted })
	lowest, highest := 0.0, 1.0
	for _, r := range results {
		for _, figure := range append(r.Figures(), max(r.Target.AtLeast, 1)) {
			lowest, highest = min(lowest, math.Floor(math.Log2(figure))), max(highest, math.Ceil(math.Log2(figure)))
		}
	}
	x := func(ratio float64) float64 {
		return plotLeft + (math.Log2(ratio)-lowest)/(highest-lowest)*(plotRight-plotLeft)
	}
	bottom := plotTop + len(results)*rowHeight

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" `+
		`font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">How many times better spanbeam is, on a simulated source</text>
<text x="16" y="46" fill="#59636e">Bar: median. Line: least to greatest. `+
		`Triangle: target. An orange bar misses its target.</text>
`, chartWidth, bottom+30)
	for power := lowest; power <= highest; power += math.Ceil((highest - lowest) / 8) {
		ratio := math.Exp2(power)
		fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#d8dee4"/>`+
			`<text x="%.1f" y="%d" text-anchor="middle" fill="#59636e">%sx</text>`+"\n",
			x(ratio), plotTop, bottom, x(ratio), bottom+16, number(ratio))
	}
	for i, r := range results {
		drawResult(&svg, r, x, plotTop+i*rowHeight+rowHeight/2)
	}
	return svg.String() + "</svg>\n"
}

func drawResult(svg *strings.Builder, r Result, x func(ratio float64) float64, y int) {
	figures, colour := r.Figures(), "#54aeff"
	if r.Missed() {
		colour = "#fb8f44"
	}
	middle := median(figures)
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#59636e">vs %s</tspan></text>`,
		plotLeft-10, y+4, html.EscapeString(shortened(r.Title)), html.EscapeString(r.Against))
	fmt.Fprintf(svg, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`,
		min(x(1), x(middle)), y-7, math.Abs(x(middle)-x(1)), colour)
	fmt.Fprintf(svg, `<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, x(figures[0]), y, x(figures[len(figures)-1]))
	if r.Target.AtLeast > 0 {
		fmt.Fprintf(svg, `<path d="M%.1f %dl-4 -7h8z"/>`, x(r.Target.AtLeast), y-4)
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end" font-weight="bold">%sx</text>`+"\n",
		chartWidth-16, y+4, number(middle))
}

// shortened cuts a title to what fits left of the plot.
func shortened(title string) string {
	const most = 56
	if letters := []rune(title); len(letters) > most {
		return string(letters[:most-1]) + "…"
	}
	return title
}
