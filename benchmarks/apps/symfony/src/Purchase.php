<?php

namespace Shop;

use Doctrine\ORM\Mapping as ORM;

#[ORM\Entity, ORM\Table('symfony_purchases')]
class Purchase
{
    #[ORM\Id, ORM\Column, ORM\GeneratedValue]
    public int $id;

    public function __construct(
        #[ORM\ManyToOne(inversedBy: 'purchases')] public Customer $customer,
        #[ORM\Column] public string $product,
        #[ORM\Column] public int $cents,
        #[ORM\Column] public \DateTimeImmutable $day,
    ) {
    }
}
