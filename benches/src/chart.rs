//! The drain rates as a bar chart.

/// Draws a bar for each storage, contender and rate. huey-rs must come first within each storage.
pub fn svg(bars: &[(&str, &str, f64)]) -> String {
    let (most, mut y, mut marks) =
        (bars.iter().map(|bar| bar.2).fold(1.0, f64::max), 30, String::new());
    for group in bars.chunk_by(|a, b| a.0 == b.0) {
        y += 12;
        marks += &format!("<text x='14' y='{}' font-weight='bold'>{}</text>\n", y + 13, group[0].0);
        for (at, (_, name, rate)) in group.iter().enumerate() {
            let (width, colour) =
                ((440.0 * rate / most).max(1.0), if at == 0 { "#0f766e" } else { "#a8b1ba" });
            let (middle, end, thousands) = (y + 13, 216.0 + width, rate / 1000.0);
            marks += &format!(
                "<text x='202' y='{middle}' text-anchor='end'>{name}</text>\
                 <rect x='210' y='{y}' width='{width:.0}' height='17' fill='{colour}'/>\
                 <text x='{end:.0}' y='{middle}'>{thousands:.1}k</text>\n"
            );
            y += 21;
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n\
         <text x='14' y='24' font-size='15' font-weight='bold'>Empty tasks drained in a second</text>\n{marks}</svg>\n",
        y + 12
    )
}
