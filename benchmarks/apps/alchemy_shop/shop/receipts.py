"""The work itself, which is the same for every system."""

import os
from email.headerregistry import Address
from email.message import EmailMessage

import jinja2
from sqlalchemy import select
from sqlalchemy.orm import joinedload, selectinload

from shop.models import Line, Order, Session

_DONE = os.open(os.environ["DONE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("shop"), autoescape=jinja2.select_autoescape()
)


def send_receipt(order_id=1):
    related = joinedload(Order.customer), selectinload(Order.lines).joinedload(Line.product)
    with Session() as session:
        order = session.scalars(select(Order).where(Order.id == order_id).options(*related)).one()
    text, html = (
        templates.get_template(f"receipt.{kind}").render(order=order) for kind in ("txt", "html")
    )
    message = EmailMessage()
    message["Subject"], message["From"] = f"Order {order.id}", "shop@example.com"
    message["To"] = Address(order.customer.name, addr_spec=order.customer.email)
    message.set_content(text)
    message.add_alternative(html, subtype="html")
    with open(os.devnull, "wb") as server:
        server.write(message.as_bytes())
    os.write(_DONE, b".")
