//! Renders Markdown cells. Raw HTML is escaped, images are not loaded, and only web links are kept.

use kale_page::{Html, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub(super) fn render(text: &str) -> Html {
    let mut links = Vec::new();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    let events = Parser::new_ext(text, options).filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
        Event::Start(Tag::Link { ref dest_url, .. }) => {
            let is_kept = is_web_address(dest_url);
            links.push(is_kept);
            is_kept.then_some(event)
        }
        Event::End(TagEnd::Link) => (links.pop() == Some(true)).then_some(event),
        other => Some(other),
    });
    let mut markup = String::new();
    pulldown_cmark::html::push_html(&mut markup, events);
    html!("<div class='prose'>{}</div>\n", Html::trusted(markup))
}

pub(super) fn is_web_address(url: &str) -> bool {
    url.starts_with("https://") || url.starts_with("http://")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_markdown_becomes_markup() {
        let text =
            "*a* <b>b</b> [c](javascript:x) ![d](https://x.example/d) [e](https://x.example)";
        let expected = "<div class='prose'><p><em>a</em> &lt;b&gt;b&lt;/b&gt; c d \
                        <a href=\"https://x.example\">e</a></p>\n</div>\n";
        assert_eq!(super::render(text).into_string(), expected);
        assert!(!super::render("<script>\nx\n</script>").into_string().contains("<script"));
    }
}
