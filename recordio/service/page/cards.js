// A sample as elements. Whatever comes from a dataset is put in as a text node, never as markup.

export const number = (value) => value.toLocaleString("en");
export const counted = (count, one) => `${number(count)} ${one}${count === 1 ? "" : /[sx]$/.test(one) ? "es" : "s"}`;

const MOST_TAGS = 12; // More would cover the picture. The rest appear under the pointer.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function placed(made, shares, hue) {
  for (const [side, share] of Object.entries(shares)) made.style[side] = `${100 * share}%`;
  made.style.setProperty("--colour", `oklch(85% 0.17 ${hue})`);
  return made;
}

function box([x0, y0, x1, y1, name], [width, height]) {
  const within = (a, b, side) => [Math.min(a, b), Math.max(a, b)].map((at) => Math.min(1, Math.max(0, at / side)));
  const [[left, right], [top, bottom]] = [within(x0, x1, width), within(y0, y1, height)];
  const hue = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0) * 67) % 360, 0);
  const frame = placed(element("div", "box mark"), { left, top, width: right - left, height: bottom - top }, hue);
  if (!name) return [frame];
  // Above its box, or else below, so that it hides no small object. It grows towards the picture's middle.
  const across = left < 0.5 ? { left, maxWidth: 1 - left } : { right: 1 - right, maxWidth: right };
  const tag = placed(element("span", "tag mark", name), across, hue);
  const isAbove = top > 0.15 || (top > 0.5 * (1 - bottom) && bottom - top > 0.3);
  if (isAbove) tag.style.bottom = `min(${100 * (1 - top)}%, 100% - 1.3em)`;
  else tag.style.top = `min(${100 * (bottom - top > 0.3 ? top : bottom)}%, 100% - 1.3em)`;
  return [frame, tag];
}

function picture({ name, size, url, tint, boxes, points }) {
  const [width, height] = size;
  const image = Object.assign(element("img", "pixels"), { src: url, alt: `${name}, ${width} × ${height}` });
  const made = element("div", "picture", image);
  if (tint) made.append(Object.assign(element("img", "tint mark"), { src: tint, alt: "" }));
  for (const each of boxes) made.append(...box(each, size));
  for (const [x, y, which] of points) {
    made.append(placed(element("i", "point mark"), { left: (x + 0.5) / width, top: (y + 0.5) / height }, which * 137));
  }
  made.classList.toggle("tiny", Math.max(width, height) < 128);
  made.classList.toggle("crowded", boxes.length > MOST_TAGS);
  made.style.setProperty("--aspect", width / height);
  made.style.setProperty("--actual", `${width}px`);
  return made;
}

function details({ error, fields, more }) {
  const rest = Object.entries(more).map(([what, count]) => counted(count, `more ${what}`));
  return [
    error ? element("p", "error", error) : "",
    element("dl", "", ...fields.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)])),
    rest.length ? element("p", "more faint", `and ${rest.join(", ")}`) : "",
  ];
}

export function card(sample, address) {
  const key = Object.assign(element("span", "key faint", sample.key), { title: sample.file });
  const heading = element("div", "title", element("span", "label", sample.title), key);
  const cells = sample.pictures.map((each) => element("div", "cell", picture(each)));
  const made = element("a", "card", element("div", "cells", ...cells), element("div", "caption", heading, ...details(sample)));
  made.dataset.position = sample.position;
  return Object.assign(made, { href: address });
}

export function whole(sample) {
  const figure = (each) => element("figure", "", picture(each), element("figcaption", "faint", `${each.name}, ${each.size.join(" × ")}`));
  const place = element("p", "faint", `${sample.file}, position ${number(sample.position)}`);
  return [...sample.pictures.map(figure), place, ...details(sample)];
}
