// The pages. `html` escapes each value, so a search or a title stays text.
import { html } from "hono/html";
import { trackUrl } from "./ads.js";
import { categories, type Product } from "./catalogue.js";

/** A listing with a token is sponsored. */
export interface Listing {
  product: Product;
  token?: string;
}

const money = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });

export function resultsPage(listings: Listing[], search: string, category: string) {
  const title = search ? `Results for “${search}”` : category || "all products";
  const grid = html`<div class="grid">${listings.map(card)}</div>`;
  return page(title, listings.length ? grid : html`<p>No product matches.</p>`, search);
}

export function productPage(product: Product) {
  return page(
    product.title,
    html`<form method="post" class="product">
      ${picture(product)}
      <p class="price">${money.format(product.price)}</p>
      <button>Buy</button>
    </form>`,
  );
}

export function messagePage(title: string, message: string) {
  return page(title, html`<p>${message}</p>`);
}

function card({ product, token }: Listing) {
  const link = `/products/${encodeURIComponent(product.id)}`;
  return html`<a class="listing" href="${link}" ${token && html`data-token="${token}"`}>
    ${picture(product)}
    ${token && html`<span class="sponsored">Sponsored</span>`}
    <h2>${product.title}</h2>
    <p class="price">${money.format(product.price)}</p>
  </a>`;
}

function picture(product: Product) {
  return html`<div class="picture" aria-hidden="true">${[...product.title][0]}</div>`;
}

function page(title: string, content: ReturnType<typeof html>, search = "") {
  const links = categories.map(
    (name) => html`<a href="/?category=${encodeURIComponent(name)}">${name}</a>`,
  );
  return html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>${title} · Example shop</title>
        <link rel="stylesheet" href="/style.css" />
        <script type="module" src="/track.js"></script>
      </head>
      <body data-track-url="${trackUrl}">
        <header>
          <a class="name" href="/">Example shop</a>
          <nav>${links}</nav>
          <form action="/" role="search">
            <input type="search" name="q" value="${search}" maxlength="200" aria-label="Search" />
            <button>Search</button>
          </form>
        </header>
        <main>
          <h1>${title}</h1>
          ${content}
        </main>
      </body>
    </html>`;
}
